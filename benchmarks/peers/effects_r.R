# Arguments: table, threads. Root PEHE on the test rows for grf and dbarts, both on defaults.
if (!requireNamespace("grf", quietly = TRUE) || !requireNamespace("dbarts", quietly = TRUE)) quit(status = 3)
args <- commandArgs(TRUE)
d <- read.csv(args[1])
x <- as.matrix(d[startsWith(names(d), "x")])
train <- d$test == 0
error <- function(effect) sqrt(mean((effect - d$effect[!train])^2))
threads <- as.integer(args[2])
seconds <- system.time({
  forest <- grf::causal_forest(x[train, ], d$y[train], d$t[train], num.threads = threads, seed = 1)
  by_forest <- predict(forest, x[!train, ], num.threads = threads)$predictions
})[["elapsed"]]
set.seed(1)
both <- rbind(cbind(x[!train, ], t = 1), cbind(x[!train, ], t = 0))
draws <- dbarts::bart(cbind(x[train, ], t = d$t[train]), d$y[train], both, verbose = FALSE)$yhat.test
means <- matrix(colMeans(if (all(d$y %in% 0:1)) pnorm(draws) else draws), ncol = 2)
cat(sprintf('{"grf": %g, "dbarts": %g, "grf seconds": %g}\n', error(by_forest), error(means[, 1] - means[, 2]), seconds))

# Arguments: table, threads. Each row's posterior effect, from chains as long as BART's default ones.
if (!requireNamespace("dbarts", quietly = TRUE) || !requireNamespace("jsonlite", quietly = TRUE)) quit(status = 3)
args <- commandArgs(TRUE)
d <- read.csv(args[1])
x <- as.matrix(d[startsWith(names(d), "x")])
set.seed(1)
fit <- dbarts::bart(cbind(x, t = d$t), d$y, cbind(x, t = 1 - d$t), nskip = 1000, ndpost = 1000, keepevery = 4,
  nchain = 4, nthread = as.integer(args[2]), verbose = FALSE)
draws <- sweep(fit$yhat.train - fit$yhat.test, 2, 2 * d$t - 1, "*")
bounds <- apply(draws, 2, quantile, c(0.025, 0.975))
cat(jsonlite::toJSON(list(effect = colMeans(draws), low = bounds[1, ], high = bounds[2, ])), "\n")

# Arguments: table, threads, trees, and "given" to pass the true nuisances.
if (!requireNamespace("grf", quietly = TRUE)) quit(status = 3)
args <- commandArgs(TRUE)
d <- read.csv(args[1])
given <- identical(args[4], "given")
seconds <- system.time({
  forest <- grf::causal_forest(as.matrix(d[startsWith(names(d), "x")]), d$y, d$t,
    Y.hat = if (given) d$mean, W.hat = if (given) d$propensity, num.trees = as.integer(args[3]),
    num.threads = as.integer(args[2]), seed = 1, compute.oob.predictions = FALSE)
  p <- predict(forest, estimate.variance = TRUE, num.threads = as.integer(args[2]))
})[["elapsed"]]
error <- p$predictions - d$effect
reach <- qnorm(0.975) * sqrt(p$variance.estimates)
cat(sprintf('{"seconds": %g, "rmse": %g, "coverage": %g, "width": %g}\n',
  seconds, sqrt(mean(error^2)), mean(abs(error) < reach), 2 * mean(reach)))

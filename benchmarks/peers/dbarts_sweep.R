# Arguments: table, threads, sweeps. One chain of 200 trees, timed after as many sweeps, keeping one draw.
if (!requireNamespace("dbarts", quietly = TRUE)) quit(status = 3)
args <- commandArgs(TRUE)
d <- read.csv(args[1])
sweeps <- as.integer(args[3])
control <- dbarts::dbartsControl(n.trees = 200L, n.chains = 1L, n.threads = as.integer(args[2]), updateState = FALSE)
sampler <- dbarts::dbarts(as.matrix(d[startsWith(names(d), "x") | names(d) == "t"]), d$y, control = control)
invisible(sampler$run(sweeps - 1L, 1L))
cat(sprintf('{"ms": %g}\n', 1000 * system.time(sampler$run(sweeps - 1L, 1L))[["elapsed"]] / sweeps))

# Arguments: table, threads, distance, and optionally "replace" and a caliper. Prints each treated row's match too.
if (!requireNamespace("MatchIt", quietly = TRUE)) quit(status = 3)
args <- commandArgs(TRUE)
d <- read.csv(args[1])
formula <- reformulate(names(d)[startsWith(names(d), "x")], "t")
invisible(MatchIt::matchit(formula, head(d, 300), distance = args[3], replace = TRUE))
seconds <- system.time(suppressWarnings(
  m <- MatchIt::matchit(formula, d, distance = args[3], replace = identical(args[4], "replace"),
    caliper = if (!is.na(args[5])) as.numeric(args[5]))
))[["elapsed"]]
matches <- as.integer(m$match.matrix[, 1]) - 1L
cat(sprintf('{"seconds": %g, "matches": [%s]}\n', seconds, paste(ifelse(is.na(matches), -1L, matches), collapse = ",")))

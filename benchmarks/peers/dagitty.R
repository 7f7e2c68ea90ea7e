# Arguments: a table of graph, x, y and z (names parted by spaces). d-separation and minimal adjustment sets.
if (!requireNamespace("dagitty", quietly = TRUE)) quit(status = 3)
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1], colClasses = "character")
answers <- lapply(seq_len(nrow(rows)), function(k) {
  graph <- dagitty::dagitty(rows$graph[k])
  roles <- lapply(rows[k, c("x", "y", "z")], function(names) strsplit(names, " ")[[1]])
  sets <- dagitty::adjustmentSets(graph, roles$x, roles$y)
  list(
    separated = dagitty::dseparated(graph, roles$x, roles$y, as.list(roles$z)),
    sets = I(vapply(sets, function(set) paste(sort(unlist(set)), collapse = " "), "", USE.NAMES = FALSE)),
    text = as.character(graph)
  )
})
cat(jsonlite::toJSON(list(answers = answers), auto_unbox = TRUE), "\n")

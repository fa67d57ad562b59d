# worker.py for the R tools, with the same arguments and output. It runs in this folder.
arguments <- as.list(setNames(commandArgs(TRUE), c("tool", "task", "warm_up", "data", "budget")))
prepare <- function(df, spec) df
source(file.path("rivals", paste0(arguments$tool, ".R")))

load_workload <- function(folder) {
  spec <- jsonlite::read_json(file.path(folder, "spec.json"))
  read <- function(name) {
    values <- readBin(file.path(folder, name), if (spec$columns[[name]] == "i") "integer" else "double", spec$rows)
    labels <- unlist(spec$labels[[name]])
    if (is.null(labels)) values else structure(values + 1L, levels = labels, class = "factor")
  }
  list(prepare(data.frame(sapply(names(spec$columns), read, simplify = FALSE)), spec), spec)
}

# A model formula, and the targets in the order of its model matrix.
model <- function(spec, totals = TRUE) {
  numeric <- if (totals) unlist(spec$totals)
  counts <- unlist(lapply(spec$counts, function(margin) margin[-1]))
  names(counts) <- sub(".", "", names(counts), fixed = TRUE)
  list(
    formula = reformulate(c(names(spec$counts), names(numeric))),
    targets = c("(Intercept)" = spec$size, counts, numeric)
  )
}

linux <- Sys.info()[["sysname"]] == "Linux"
resident <- function(field) {
  if (linux) as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024 else NaN
}

timed <- function(given, runs = 1) {
  cpu <- sum(proc.time()[1:2])
  wall <- Sys.time()
  for (run in seq_len(runs)) answer <- tasks[[arguments$task]](given[[1]], given[[2]])
  list(cpu = (sum(proc.time()[1:2]) - cpu) / runs, wall = as.numeric(Sys.time() - wall, units = "secs") / runs, answer = answer)
}

invisible(timed(load_workload(arguments$warm_up)))
given <- load_workload(arguments$data)
invisible(gc())
if (linux) cat("5", file = "/proc/self/clear_refs")
before <- resident("VmRSS")
first <- timed(given)
memory <- resident("VmHWM") - before

# R's CPU clock ticks in milliseconds, so quick tasks are timed in batches.
batch <- ceiling(0.03 / first$wall)
cpus <- if (batch == 1) first$cpu
walls <- first$wall
while (is.null(cpus) || sum(walls) * batch < as.numeric(arguments$budget)) {
  again <- timed(given, batch)
  cpus <- c(cpus, again$cpu)
  walls <- c(walls, again$wall)
}
writeBin(as.numeric(first$answer), file.path(arguments$data, "answer"))
figures <- list(cpu = min(cpus), wall = min(walls), memory = memory, version = format(packageVersion(arguments$tool)))
cat("\n", jsonlite::toJSON(figures, auto_unbox = TRUE, digits = NA), "\n", sep = "")

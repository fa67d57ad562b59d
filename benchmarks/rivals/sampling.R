suppressPackageStartupMessages(library(sampling))

# sampling takes a matrix and no frame, so the matrix counts as its data and is built before the clock starts.
prepare <- function(df, spec) {
  list(d = df$d, margins = model.matrix(model(spec, FALSE)$formula, df), all = model.matrix(model(spec)$formula, df))
}

tasks <- list(
  raking = function(data, spec) data$d * calib(data$margins, data$d, model(spec, FALSE)$targets, method = "raking"),
  linear = function(data, spec) data$d * calib(data$all, data$d, model(spec)$targets, method = "linear"),
  logit = function(data, spec) {
    data$d * calib(data$all, data$d, model(spec)$targets, method = "logit", bounds = unlist(spec$bounds))
  }
)

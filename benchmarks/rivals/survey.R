suppressPackageStartupMessages(library(survey))

# Cluster labels are unique, so the design needs neither `nest` nor its check.
declare <- function(df) svydesign(ids = ~psu, strata = ~h, weights = ~d, data = df, check.strata = FALSE)
bootstrap <- function(df, spec) {
  set.seed(1)
  as.svrepdesign(declare(df), type = "subbootstrap", replicates = spec$replicates, compress = FALSE)
}

fit <- function(design, spec, method, ...) {
  if (method == "raking") {
    # Quicker than calibrate(calfun = "raking"), for the same weights.
    table <- function(name, counts) setNames(data.frame(names(counts), unlist(counts)), c(name, "Freq"))
    tables <- unname(Map(table, names(spec$counts), spec$counts))
    return(rake(design, lapply(names(spec$counts), reformulate), tables, list(maxit = 100, epsilon = 1e-8), ...))
  }
  wanted <- model(spec)
  bounds <- if (method == "logit") unlist(spec$bounds) else c(-Inf, Inf)
  calibrate(design, wanted$formula, wanted$targets, calfun = method, bounds = bounds, epsilon = 1e-8, ...)
}

calibrated <- function(method) function(df, spec) weights(fit(declare(df), spec, method))
replicated <- function(method) {
  function(df, spec) weights(fit(bootstrap(df, spec), spec, method, compress = FALSE), "analysis")
}

tasks <- list(
  raking = calibrated("raking"),
  linear = calibrated("linear"),
  logit = calibrated("logit"),
  replicates_raking = replicated("raking"),
  replicates_linear = replicated("linear"),
  replicates_logit = replicated("logit"),
  domains = function(df, spec) {
    design <- fit(declare(df), spec, "linear")
    totals <- svyby(~y, ~dom, design, svytotal)
    means <- svyby(~y, ~dom, design, svymean)
    c(coef(totals), SE(totals), coef(means), SE(means))
  }
)

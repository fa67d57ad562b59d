# Reads cases as JSON on standard input, and writes them back with survey's answers. generate.py runs it.
suppressPackageStartupMessages(library(survey))

formula_of <- function(columns) if (length(columns)) reformulate(unlist(columns))

declare <- function(spec, data) {
  if (!is.null(spec$scales)) {
    return(svrepdesign(
      data = data, weights = ~final_weight, repweights = "rep_[0-9]+", type = "other",
      combined.weights = TRUE, scale = 1, rscales = unlist(spec$scales), mse = spec$mse, degf = spec$degrees
    ))
  }
  options(survey.lonely.psu = if (is.null(spec$lonely)) "fail" else spec$lonely)
  design <- svydesign(
    ids = if (is.null(spec$psu)) ~1 else formula_of(spec$psu), strata = formula_of(spec$strata),
    fpc = formula_of(spec[["fpc"]]), weights = formula_of(spec$weights), data = data, nest = TRUE
  )
  if (!is.null(spec$jackknife)) return(as.svrepdesign(design, type = "JKn", mse = spec$mse, compress = FALSE))
  if (!is.null(spec$fay)) return(as.svrepdesign(design, type = if (spec$fay) "Fay" else "BRR", fay.rho = spec$fay))
  design
}

# survey has no weighting classes, so this moves the weight in the sample and in each replicate.
weighting_classes <- function(design, step) {
  data <- design$variables
  class <- interaction(data[unlist(step$by)])
  responded <- data[[step$response]] == step$respondent
  move <- function(w) {
    # An equal split counts a respondent as many times as the replicate does.
    key <- responded * if (step$share == "equal") w / weights(design, "sampling") else w
    ave(w, class, FUN = sum) * key / ave(key, class, FUN = sum)
  }
  svrepdesign(
    data = data[responded, ], weights = move(weights(design, "sampling"))[responded],
    repweights = apply(weights(design, "analysis"), 2, move)[responded, ], combined.weights = TRUE,
    type = "other", scale = design$scale, rscales = design$rscales, mse = design$mse
  )
}

# One column for each target. The key "a*b" crosses two margins, or names a total and its groups.
constraints <- function(data, step) {
  columns <- list(rep(1, nrow(data)))
  totals <- step$N
  add <- function(column, total) {
    columns[[length(columns) + 1]] <<- as.numeric(column)
    totals <<- c(totals, total)
  }
  parts <- function(key) strsplit(key, "*", fixed = TRUE)[[1]]
  for (key in names(step$margins)) {
    cell <- do.call(paste, c(data[parts(key)], sep = "*"))
    for (level in names(step$margins[[key]])[-1]) add(cell == level, step$margins[[key]][[level]])
  }
  for (key in names(step[["totals"]])) add(data[[key]], step[["totals"]][[key]])
  for (key in names(step$totals_by)) for (level in names(step$totals_by[[key]])) {
    add(data[[parts(key)[1]]] * (data[[parts(key)[2]]] == level), step$totals_by[[key]][[level]])
  }
  names(columns) <- names(totals) <- paste0("target", seq_along(totals))
  list(columns = columns, totals = totals)
}

adjust <- function(design, step) {
  if (step$method == "classes") return(weighting_classes(design, step))
  if (step$method == "poststratify") {
    counts <- unlist(step$margins[[1]])
    population <- setNames(data.frame(names(counts), counts), c(names(step$margins), "Freq"))
    return(postStratify(design, formula_of(names(step$margins)), population))
  }
  wanted <- constraints(design$variables, step)
  design$variables[names(wanted$totals)] <- wanted$columns
  fit <- calibrate
  if (inherits(design, "svyrep.design")) fit <- function(...) calibrate(..., compress = FALSE)
  fit(
    design, reformulate(names(wanted$totals), intercept = FALSE), wanted$totals, calfun = step$method,
    bounds = if (is.null(step$bounds)) c(-Inf, Inf) else unlist(step$bounds),
    variance = if (!is.null(step[["v"]])) design$variables[[step[["v"]]]], epsilon = 1e-13, maxit = 200
  )
}

answer <- function(design, estimand, drop = TRUE) {
  inside <- !is.na(design$variables[[estimand$y]])
  for (column in names(estimand$domain)) inside <- inside & design$variables[[column]] == estimand$domain[[column]]
  part <- design[inside, , drop = drop]
  y <- formula_of(estimand$y)
  # A replicate design's df is a rank, which adjustments inflate. `df_design` marks it as not to be compared.
  df <- degf(part)
  found <- switch(estimand$type,
    total = svytotal(y, part, na.rm = TRUE),
    mean = svymean(y, part, na.rm = TRUE),
    ratio = svyratio(y, formula_of(estimand$x), part, na.rm = TRUE),
    proportion = svyciprop(formula_of(sprintf("I(%s == '%s')", estimand$y, estimand$level)), part, method = "xlogit"),
    quantile = svyquantile(y, part, estimand$p, qrule = "math")
  )
  result <- list(estimate = as.numeric(coef(found)), se = as.numeric(SE(found)), df = df)
  if (estimand$type %in% c("proportion", "quantile")) result$ci <- as.numeric(confint(found))
  result
}

run <- function(case) {
  data <- read.csv(case$sample)
  declared <- declare(case$design, data)
  design <- Reduce(adjust, case$adjustments, declared)
  replicated <- inherits(design, "svyrep.design")
  # survey takes residuals from the first calibration to the last. The chain rule runs from the last to the first.
  reversed <- design
  reversed$postStrata <- rev(design$postStrata)
  case$results <- lapply(case$results, function(result) {
    # A subset forgets the strata that it misses, which changes the rules for lone clusters. `drop = FALSE` does not.
    result <- c(result, answer(reversed, result$estimand, drop = is.null(case$design$lonely)))
    if (!is.null(case$design$lonely)) result$se_subset <- answer(design, result$estimand)$se
    if (length(design$postStrata) > 1) result$se_first_to_last <- answer(design, result$estimand)$se
    if (replicated) result$df_design <- degf(declared)
    result
  })
  if (length(case$adjustments)) {
    final <- if (replicated) weights(design, "sampling") else weights(design)
    case$weights <- signif(replace(numeric(nrow(data)), design$variables$row, final), 11)
  }
  jsonlite::toJSON(case, auto_unbox = TRUE, digits = NA)
}

cases <- jsonlite::parse_json(readLines(file("stdin"), warn = FALSE))
cat(sprintf('{"survey": "%s", "cases": [\n%s\n]}\n', packageVersion("survey"), paste(sapply(cases, run), collapse = ",\n")))

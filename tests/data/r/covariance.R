# Writes covariance.json: survey's vcov and svycontrast on a calibrated cluster sample. Run it in this folder.
suppressPackageStartupMessages(library(survey))

data <- read.csv("stages.csv")
data$z <- sqrt(data$y)
declared <- svydesign(ids = ~psu, strata = ~h, weights = ~d, data = data, nest = TRUE)
totals <- c(`(Intercept)` = 1.05 * sum(data$d), sexm = sum(data$d[data$sex == "m"]), x = 1.1 * sum(data$d * data$x))
designs <- list(
  linearization = calibrate(declared, ~ sex + x, totals),
  jackknife = calibrate(as.svrepdesign(declared, type = "JKn", compress = FALSE), ~ sex + x, totals, compress = FALSE)
)

answer <- function(found) {
  terms <- lapply(names(coef(found)), as.name)
  functions <- list(ratio = bquote(.(terms[[1]]) / .(terms[[2]])), log = bquote(log(.(terms[[1]])) - sqrt(.(terms[[length(terms)]]))))
  contrast <- svycontrast(found, functions)
  list(
    estimate = unname(coef(found)), covariance = unname(as.matrix(vcov(found))[, ]),
    functions = list(estimate = unname(coef(contrast)), covariance = unname(as.matrix(vcov(contrast))[, ]))
  )
}
answers <- lapply(designs, function(design) list(
  total = answer(svytotal(~ y + z, design)),
  mean = answer(svymean(~ y + z, design)),
  total_by = answer(svyby(~ y + z, ~region, design, svytotal, covmat = TRUE)),
  mean_by = answer(svyby(~ y + z, ~region, design, svymean, covmat = TRUE))
))
writeLines(jsonlite::toJSON(c(list(targets = as.list(totals)), answers), auto_unbox = TRUE, digits = NA), "covariance.json")

# Writes standardized.json: means standardised by age, whole and by sex. Run it in this folder.
suppressPackageStartupMessages(library(survey))

data <- read.csv("stages.csv")
data$high <- as.numeric(data$y > 15)
shares <- c(middle = 0.3, old = 0.2, young = 0.5)
clustered <- svydesign(ids = ~psu, strata = ~h, weights = ~d, data = data, nest = TRUE)
totals <- c(`(Intercept)` = 1.05 * sum(data$d), x = 1.1 * sum(data$d * data$x))
designs <- list(
  stratified = svydesign(ids = ~1, strata = ~h, weights = ~d, data = data),
  clustered = clustered,
  calibrated = calibrate(clustered, ~x, totals)
)

figures <- function(found) list(estimate = unname(unlist(coef(found))), se = unname(unlist(SE(found))))
answers <- lapply(designs, function(design) {
  cells <- svyby(~y, ~age, design, svymean, covmat = TRUE)
  list(
    whole = figures(svymean(~ y + high, svystandardize(design, ~age, ~1, shares))),
    by_sex = figures(svyby(~ y + high, ~sex, svystandardize(design, ~age, ~sex, shares), svymean)),
    contrast = figures(svycontrast(cells, shares))
  )
})
writeLines(jsonlite::toJSON(c(list(targets = as.list(totals)), answers), auto_unbox = TRUE, digits = NA), "standardized.json")

# Writes proportions.json: svyciprop's limits on a small cluster sample, whole and by region. Run it in this folder.
suppressPackageStartupMessages(library(survey))

data <- read.csv("stages.csv")
declared <- svydesign(ids = ~psu, strata = ~h, weights = ~d, data = data, nest = TRUE)
totals <- c(`(Intercept)` = 1.05 * sum(data$d), sexm = sum(data$d[data$sex == "m"]), x = 1.1 * sum(data$d * data$x))
jackknife <- as.svrepdesign(declared, type = "JKn", compress = FALSE)
# Calibration raises the rank of the replicate weights, which R would take for the degrees of freedom.
recalibrated <- calibrate(jackknife, ~ sex + x, totals, compress = FALSE)
recalibrated$degf <- structure(degf(declared), `set-by-user` = TRUE)
given <- read.csv("exported_fay.csv")
given$age <- ifelse(given$y > 30, "old", "other")
designs <- list(
  declared = declared,
  elements = svydesign(ids = ~1, strata = ~h, weights = ~d, data = data),
  calibrated = calibrate(declared, ~ sex + x, totals),
  jackknife = jackknife,
  calibrated_jackknife = recalibrated,
  supplied = svrepdesign(
    data = given, weights = ~final_weight, repweights = "rep_[0-9]+", type = "Fay", rho = 0.5, degf = 6
  )
)

limits <- function(design, method) {
  found <- svyciprop(~ I(age == "old"), design, method = method, level = 0.9)
  c(unname(coef(found)), unname(SE(found)), confint(found), degf(design))
}
answers <- lapply(designs, function(design) {
  regions <- sort(unique(design$variables$region))
  parts <- c(list(design), lapply(regions, function(level) subset(design, region == level)))
  sapply(c("beta", "wilson", "xlogit", "mean"), function(method) lapply(parts, limits, method), simplify = FALSE)
})
writeLines(jsonlite::toJSON(c(list(targets = as.list(totals)), answers), auto_unbox = TRUE, digits = NA), "proportions.json")

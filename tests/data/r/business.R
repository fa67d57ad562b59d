# Poisson sampling and the ratio estimators on business.csv. Run in this folder: Rscript business.R
library(survey)
d <- read.csv("business.csv")
figures <- function(fit) list(estimate = unname(coef(fit)), se = as.vector(SE(fit)))
predicted <- function(ratio, total) with(predict(ratio, total), list(estimate = c(total), se = c(se)))

poisson <- svydesign(~1, probs = ~I(1 / w), pps = poisson_sampling(1 / d$w), data = d)
stratified <- svydesign(~1, strata = ~h, fpc = ~N, data = d)
sampled <- svydesign(~1, strata = ~h, fpc = ~N, data = subset(d, h != "d"))
whole <- colSums(subset(d, h == "d")[c("x", "y")])
kept <- predicted(svyratio(~y, ~x, sampled), 9000 - whole[["x"]])
kept$estimate <- kept$estimate + whole[["y"]]

jsonlite::write_json(list(
  poisson_total = figures(svytotal(~y, poisson)),
  poisson_mean = figures(svymean(~y, poisson)),
  poisson_ratio = figures(svyratio(~y, ~x, poisson)),
  poisson_domains = figures(svyby(~y, ~h, poisson, svytotal)),
  poisson_combined = predicted(svyratio(~y, ~x, poisson), 9000),
  combined = predicted(svyratio(~y, ~x, stratified), 9000),
  separate = predicted(svyratio(~y, ~x, stratified, separate = TRUE), c(900, 2100, 4000, whole[["x"]])),
  kept = kept
), "business.json", digits = NA, pretty = TRUE)

# Writes models.csv and models.json: survey's svyglm, regTermTest and svychisq. Run it in this folder.
suppressPackageStartupMessages(library(survey))

set.seed(1)
n <- 300
psu <- rep(1:30, times = rep(c(4, 10, 16), 10))
data <- data.frame(
  psu, h = (psu - 1) %/% 6, w = round(runif(n, 5, 30), 1), x = round(rnorm(n, 5, 2), 2),
  g = sample(c("c", "a", "b"), n, TRUE), sex = sample(c("f", "m"), n, TRUE), clusters = 40, units = 1000
)
eta <- 0.2 * (data$x - 5) + 0.4 * (data$g == "b") + rnorm(30, 0, 0.4)[psu]
data$gaussian <- round(eta + rnorm(n), 3)
data$binomial <- rbinom(n, 1, plogis(eta))
data$poisson <- rpois(n, exp(eta))
data$answer <- cut(eta + rnorm(n), c(-Inf, -0.5, 0.3, 1, Inf), c("p", "q", "r", "s"))
data$gaps <- ifelse(runif(n) < 0.1, NA, round(rnorm(n), 2))
write.csv(data, "models.csv", row.names = FALSE, quote = FALSE, na = "")

data$G <- data$g
data$g <- NULL # svyglm has a variable of that name
totals <- c(`(Intercept)` = 5400, sexm = 2500, x = 28000)
clustered <- svydesign(~psu, strata = ~h, weights = ~w, fpc = ~clusters, data = data)
designs <- list(
  stratified = svydesign(~1, strata = ~h, weights = ~w, fpc = ~units, data = data),
  clustered = clustered,
  calibrated = calibrate(clustered, ~ sex + x, totals),
  jackknife = calibrate(as.svrepdesign(clustered, compress = FALSE), ~ sex + x, totals, compress = FALSE)
)
families <- list(gaussian = quote(gaussian()), binomial = quote(quasibinomial()), poisson = quote(quasipoisson()))

answer <- function(design, y, right, tested) {
  # glm takes its variance from the last step but one, so it must go on well past its usual tolerance.
  model <- suppressWarnings(eval(bquote(
    svyglm(.(reformulate(right, y)), design, family = .(families[[y]]), control = glm.control(1e-300, 12))
  )))
  test <- regTermTest(model, tested)
  list(
    estimate = unname(coef(model)), covariance = unname(vcov(model)[, ]), df = model$df.residual,
    p_value = unname(coef(summary(model))[, 4]), wald = c(test$Ftest, test$df, test$ddf, test$p)
  )
}
chisq <- function(design, formula) with(svychisq(formula, design), unname(c(statistic, parameter, p.value)))
answers <- lapply(designs, function(design) c(
  sapply(names(families), simplify = FALSE, function(y) list(
    crossed = answer(design, y, "x * G", ~ x:G),
    nested = answer(design, y, c("gaps", "G", "G:sex"), ~ G + gaps),
    men = answer(subset(design, sex == "m"), y, c("x", "G"), ~G)
  )),
  list(independence = list(
    whole = chisq(design, ~ G + answer), small = chisq(design, ~ sex + binomial),
    men = chisq(subset(design, sex == "m"), ~ G + answer)
  ))
))
writeLines(jsonlite::toJSON(answers, auto_unbox = TRUE, digits = I(11)), "models.json")

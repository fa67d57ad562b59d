# Writes banner.json: survey's shares and t tests in the columns of a banner, on a raked cluster sample. Run it here.
suppressPackageStartupMessages(library(survey))

data <- read.csv("stages.csv")
declared <- svydesign(ids = ~psu, strata = ~h, weights = ~d, data = data, nest = TRUE)
size <- 1.05 * sum(data$d)
design <- calibrate(declared, ~ sex + I(x > 7), size * c(1, 0.48, 0.45), calfun = "raking", epsilon = 1e-12)
regions <- sort(unique(data$region))
inside <- cbind(Total = 1, sapply(regions, `==`, data$region), f = data$sex == "f", m = data$sex == "m")
pairs <- combn(ncol(inside), 2)

# The columns overlap, so each share is a ratio of two totals over the whole sample.
answer <- function(level) {
  totals <- svytotal(cbind(inside * (data$age == level), inside), design)
  names(totals) <- paste0(rep(c("y", "n"), each = ncol(inside)), seq_len(ncol(inside)))
  dimnames(attr(totals, "var")) <- list(names(totals), names(totals))
  share <- function(column) sprintf("y%d / n%d", column, column)
  contrast <- function(texts) svycontrast(totals, setNames(lapply(texts, str2lang), texts))
  shares <- contrast(share(seq_len(ncol(inside))))
  differences <- contrast(paste(share(pairs[1, ]), "-", share(pairs[2, ])))
  test <- svyttest(trait ~ sex, update(declared, trait = 1 * (age == level)))
  list(
    estimate = unname(coef(shares)), se = unname(SE(shares)),
    difference = unname(coef(differences)), difference_se = unname(SE(differences)), t_by_sex = unname(test$statistic)
  )
}
levels <- sort(unique(data$age))
found <- list(size = size, columns = colnames(inside), answers = setNames(lapply(levels, answer), levels))
writeLines(jsonlite::toJSON(found, auto_unbox = TRUE, digits = NA), "banner.json")

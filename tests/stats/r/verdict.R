# R's numbers for tests/stats/comparison/test_against_r.py, on the data sets of the package survival.
# Run in this folder: Rscript verdict.R > verdict.json
suppressMessages({
  library(survival); library(cmprsk); library(riskRegression); library(sandwich); library(pROC); library(jsonlite)
})
tight <- coxph.control(eps = 1e-11, iter.max = 100)
ratio <- function(without, with) 2 * (as.numeric(logLik(with)) - as.numeric(logLik(without)))
model <- function(without, with) list(
  coefficients = unname(coef(with)), errors = unname(sqrt(diag(vcov(with)))), ratio = ratio(without, with)
)
cox <- function(formula, score, data) {
  with <- coxph(update(formula, paste("~ . +", score)), data, control = tight, model = TRUE)
  c(model(coxph(formula, data, control = tight), with), list(
    terms_p = unname(cox.zph(with)$table[, "p"]),
    coefficients_p = unname(head(cox.zph(with, terms = FALSE)$table[, "p"], -1))
  ))
}
found <- list(versions = list(R = as.character(getRversion()), survival = as.character(packageVersion("survival"))))

deaths <- subset(colon, etype == 2 & !is.na(nodes))
found$rotterdam <- cox(Surv(rtime, recur) ~ age + factor(grade) + pgr, "nodes", rotterdam)
found$colon <- cox(Surv(time, status) ~ age + factor(extent) + strata(rx), "nodes", deaths)
found$colon$c_index <- concordance(Surv(time, status) ~ nodes + strata(rx), deaths, reverse = TRUE)$concordance
found$colon$log_rank <- survdiff(Surv(time, status) ~ extent + strata(rx), deaths)$pvalue
found$pbc <- cox(Surv(time, status == 2) ~ age + albumin, "bili", pbc)

# A stratified model of one cohort, applied to another
locked <- coxph(Surv(rtime, recur) ~ age + nodes + strata(meno), rotterdam, control = tight)
gbsg$predictor <- predict(locked, gbsg, reference = "zero")
curves <- summary(survfit(locked, gbsg, ctype = 1, se.fit = FALSE), times = 1000, extend = TRUE)
found$gbsg <- list(
  c_index = concordance(Surv(rfstime, status) ~ predictor + strata(meno), gbsg, reverse = TRUE)$concordance,
  predicted = 1 - mean(curves$surv)
)

# Competing risks: progression, with death before it
mgus <- transform(subset(mgus2, !is.na(mspike)), months = ifelse(pstat == 1, ptime, futime),
                  cause = ifelse(pstat == 1, 1, 2 * death))
johansen <- summary(survfit(Surv(months, factor(cause)) ~ 1, mgus), times = c(120, 240))
first <- mgus[mgus$id %% 2 == 1, ]; second <- mgus[mgus$id %% 2 == 0, ]
risk <- predictRisk(CSC(Hist(months, cause) ~ age + mspike, first), second, times = 120.5, cause = 1)
scored <- Score(list(risk), Hist(months, cause) ~ 1, second, times = 120.5, cause = 1, null.model = FALSE,
                cens.model = "km", se.fit = FALSE)
found$mgus2 <- c(cox(Surv(months, cause == 1) ~ age, "mspike", mgus), list(
  incidence = unname(timepoints(cuminc(mgus$months, mgus$cause), c(120, 240))$est[1, ]),
  incidence_errors = johansen$std.err[, 2],
  predicted = mean(risk), auc = scored$AUC$score$AUC, brier = scored$Brier$score$Brier
))

# Conditional logistic regression in strata of about five, and an AUC
gbsg$set <- gbsg$pid %% 137
found$conditional <- model(clogit(status ~ age + strata(set), gbsg), clogit(status ~ age + nodes + strata(set), gbsg))
found$auc <- as.numeric(auc(gbsg$status, gbsg$nodes, direction = "<", quiet = TRUE))

# A probability as the score
gbsg$chance <- plogis(gbsg$nodes / 8 - 1)
found$log_odds <- model(glm(status ~ age, binomial, gbsg), glm(status ~ age + qlogis(chance), binomial, gbsg, epsilon = 1e-12))

# Robust errors
linear <- lm(size ~ age + nodes, gbsg)
errors <- sqrt(diag(vcovHC(linear, "HC3")))
found$linear <- list(coefficients = unname(coef(linear)), errors = unname(errors),
                     p = unname(2 * pt(-abs(coef(linear) / errors), linear$df.residual)[3]))

cat(toJSON(found, digits = I(10), auto_unbox = TRUE, pretty = TRUE), "\n", sep = "")

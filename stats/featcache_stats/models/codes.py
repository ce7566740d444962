"""The codes that the compiled solver takes and returns."""

# Likelihoods. A choice among the rows of a stratum is a Cox model without Efron's correction.
LINEAR, LOGISTIC, COX, CHOICE = range(4)
# The status of a coefficient. An aliased one is set to 0; an unbounded one stays where the likelihood levelled off.
ESTIMATED, ALIASED, UNBOUNDED = range(3)

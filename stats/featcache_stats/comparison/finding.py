"""The main row's result in words."""

from collections.abc import Iterator

from featcache_stats.clinical.patients import FAILS_RULE
from featcache_stats.common.pages import decimal, p_text
from featcache_stats.comparison.checks import JOINT, SITES, Check
from featcache_stats.comparison.digits import bracketed
from featcache_stats.comparison.nested import NestedModels
from featcache_stats.comparison.verdict import Gain, Verdict, fails_when_locked
from featcache_stats.comparison.wording import capitalised, listed
from featcache_stats.resampling import Interval, Z

SMALLEST_USEFUL_GAIN = 0.01  # of a C-index, an AUC or R²


def question(row: NestedModels) -> str:
    claim = f"add to {_covariates(row)}" if row.names else f"predict {row.cohort.subject}"
    return f"Does {row.cohort.score_phrase} {claim}{f' in {_cohort(row)}' if row.cohort.reference else ''}?"


def _cohort(row: NestedModels) -> str:
    return "a second cohort" if row.cohort.is_cross_validated else "an external cohort"


def finding(row: NestedModels, verdict: Verdict, gain: Gain, own: Interval | None) -> str:
    """`own` is the score's metric as it stands, unless it is about another outcome."""
    claim = _claim(row, verdict)
    figures = list(_figures(row, gain, own))
    if row.cohort.reference:
        sentences = [f"This is {_cohort(row)} of {_patients(row)}.", *figures, f"Refitted here, {claim}"]
    else:
        sentences = [capitalised(claim), *figures]
    return " ".join([*sentences, *_cautions(row, verdict, gain)])


def _claim(row: NestedModels, verdict: Verdict) -> str:
    """A sentence that starts in lower case."""
    rule = row.cohort.score.rule
    test = f"{'one' if rule.one_sided else 'two'}-sided {p_text(row.evidence.p_value, 'p')}"
    if not row.cohort.reference:
        test += f"; {_patients(row)}" + ("; external to the score’s model" if rule.external else "")
    claim = f"adds to {_covariates(row)}, as recorded and modelled, in predicting" if row.names else "predicts"
    claim = f"{row.cohort.score_phrase} {claim} {row.cohort.subject} ({test})"
    if verdict == "adds":
        return f"{claim}."
    if verdict == "not shown":
        return f"there is no evidence at the 5% level that {claim}."
    against = f" against {_covariates(row)}, as recorded and modelled" if row.names else ""
    passes = f"passes the main test{against} ({test})"
    failed = _checks(row, passed=False)
    if not failed:
        return f"{row.cohort.score_phrase} {passes}, but the development cohort’s result is not confirmed."
    failed = [check for check in failed if check is not JOINT] or failed
    if failed == [JOINT]:
        together = listed([check.explanation for check in row.checks if check is not JOINT])
        return (
            f"{row.cohort.score_phrase} may only reflect {together} together: it {passes} and each check alone, but "
            f"not the joint check ({p_text(row.checks[JOINT].p_value, 'p')})."
        )
    reasons = " or ".join(check.explanation for check in failed)
    where = " or ".join(_condition(row, check) for check in failed)
    return f"{row.cohort.score_phrase} may only reflect {reasons}: it {passes}, but not {where}."


def _figures(row: NestedModels, gain: Gain, own: Interval | None) -> Iterator[str]:
    cohort = row.cohort
    metric = row.outcome.metric_name
    within = " within strata" if cohort.strata is not None else " within splits" * (cohort.test_groups is not None)
    alone = ""
    if own is not None:
        kind = "" if not cohort.reference else "cross-validated " if cohort.is_cross_validated else "locked "
        alone = f"On its own the {kind}score has {metric} {bracketed(own)}"
        alone += " within splits" * (cohort.test_groups is not None)
        if cohort.strata is not None:
            alone += f", and {decimal(cohort.outcome.metric(cohort.score.of(cohort.outcome)))} within strata"
    if alone and cohort.reference:
        yield f"{alone}."
    if row.names or own is None:
        source = "Corrected for optimism, the models give"
        if gain.basis == "locked":
            source = "Applied unchanged, the development cohort’s models give"
        elif cohort.reference:
            source = "No model of the development cohort applies. Fitted here and corrected for optimism, models give"
        if row.names:
            both = f"{decimal(gain.without)} without the score and {decimal(gain.with_score)} with it"
            yield f"{source} {metric}{within} {both}."
            yield f"The gain is {bracketed(gain.gain, signed=True)} (a two-sided 95% interval)."
        else:
            yield f"{source} {metric}{within} {decimal(gain.with_score)}."
    if alone and not cohort.reference:
        yield f"{alone}{'' if row.names else ' (a two-sided 95% interval)'}."


def _cautions(row: NestedModels, verdict: Verdict, gain: Gain) -> Iterator[str]:
    held = listed([_condition(row, check) for check in _checks(row, passed=True)])
    if verdict == "not shown":
        if not row.evidence.as_claimed and -row.evidence.z > Z * row.cohort.score.rule.widening:
            yield "It runs backwards: check that higher scores stand for a higher risk or outcome."
        elif held:
            yield f"It does pass {held}, so the matter is open."
        if gain.basis == "locked" and gain.gain.low > 0 and row.names:
            yield (
                "The gain’s interval excludes zero all the same. The gain keeps the development cohort’s weights, "
                "which may suit the covariates here less well than new ones. The test fits new ones, and decides the "
                "verdict."
            )
        return
    if fails_when_locked(row, gain):
        yield "The locked score or models do no better than chance here, or no better with the score than without."
    elif round(gain.gain.value, 3) < SMALLEST_USEFUL_GAIN:
        yield f"As estimated, the gain is too small to matter: it is under {SMALLEST_USEFUL_GAIN}."
    if verdict == "adds" and held:
        yield f"The test holds {held}."
    score = row.cohort.score
    if SITES not in row.checks:
        yield "Differences between sites could not be checked."
        return
    yield f"The sites are those of {row.cohort.site_origin}."
    if not row.checks[SITES].significant and score.by_split is None and not score.rule.external:
        yield "These scores came without their splits, which makes the check within sites too strict."


def _checks(row: NestedModels, *, passed: bool) -> list[Check]:
    """The joint check goes unmentioned where it only repeats the one other."""
    worth_naming = [check for check in row.checks if check is not JOINT or len(row.checks) > 2]
    found = [check for check in worth_naming if row.checks[check].significant == passed]
    if passed and JOINT in found and len(found) < len(worth_naming):
        found.remove(JOINT)  # "all of these" would not be true to the list
    return found


def _condition(row: NestedModels, check: Check) -> str:
    return f"{check.condition} ({p_text(row.checks[check].p_value, 'p')})"


def _patients(row: NestedModels) -> str:
    incomplete = len(row.cohort.outcome) - len(row.outcome)
    excluded = row.outcome.excluded
    unselected = sum(len(patients) for reason, patients in excluded.items() if reason.startswith(FAILS_RULE))
    left_out = incomplete + sum(map(len, excluded.values())) - unselected
    why = ""
    if incomplete:
        why = " for a missing covariate" if incomplete == left_out else f", {incomplete:,} for a missing covariate"
    if imputed := len(row.outcome) - len(row.complete_cases.outcome):
        why = f" and covariates imputed for {imputed:,}"
    why += f", beside {unselected:,} who were not selected" * bool(unselected)
    return f"{len(row.outcome):,} patients, with {f'{left_out:,}' if left_out else 'none'} left out{why}"


def _covariates(row: NestedModels) -> str:
    return listed([row.cohort.labels.phrase(name) for name in row.names])

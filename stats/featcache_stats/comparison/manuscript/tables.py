"""The manuscript's tables of results. Every number is one of the comparison's own tables, rounded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from featcache_stats.common.pages import decimal, p_text
from featcache_stats.comparison.analysis import Comparison
from featcache_stats.comparison.checks import JOINT
from featcache_stats.comparison.digits import estimate, short
from featcache_stats.comparison.manuscript.cohorts import Described, characteristics
from featcache_stats.comparison.manuscript.document import Grid
from featcache_stats.comparison.risk_groups import group_labels
from featcache_stats.comparison.verdict_words import VERDICTS
from featcache_stats.comparison.wording import capitalised, term_label


def make_tables(comparison: Comparison, cohorts: Sequence[Described]) -> dict[str, Grid]:
    """Give those that apply, by their subject, each with its number."""
    made = {
        "patients": characteristics(cohorts, comparison.cohort),
        "added value": _added_value(comparison),
        "effects": _effects(comparison),
        "performance": _performance(comparison),
        "checks": _checks(comparison),
        "groups": _groups(comparison),
        "threshold": _threshold(comparison),
        "subgroups": _subgroups(comparison),
    }
    kept = [(name, grid) for name, grid in made.items() if grid.rows]
    return {
        name: replace(grid, caption=f"Table {number}. {grid.caption}") for number, (name, grid) in enumerate(kept, 1)
    }


def _lines(comparison: Comparison, name: str) -> list[dict[Any, Any]]:
    return comparison.tables[name].to_dict("records") if name in comparison.tables else []


def _patients(line: dict[str, Any]) -> str:
    return f"{line['n']:,}" + (f" ({line['events']:,.0f})" if (line["events"] or 0) > 0 else "")


def _patients_heading(comparison: Comparison) -> str:
    outcome = comparison.cohort.outcome
    return "Patients" + f" ({outcome.events_name})" * bool(outcome.events)


def _added_value(comparison: Comparison) -> Grid:
    cohort = comparison.cohort
    metric = cohort.outcome.metric_name
    rows = [
        [
            capitalised(cohort.labels.joined(row.names)) + " *" * (line["main"] and bool(row.names)),
            _patients(line),
            decimal(line["model_without"]),
            decimal(line["model_with"]),
            estimate(line, "gain", signed=True),
            p_text(line["p_value"]),
            p_text(line["p_holm"]),
            VERDICTS[line["verdict"]],
        ]
        for row, line in zip(comparison.rows, comparison.table.to_dict("records"), strict=True)
    ]
    header = ["Covariates", _patients_heading(comparison), f"{metric} without", f"{metric} with", "Gain [95% CI]"]
    notes = ["* The primary analysis, whose verdict rests on p; the others’ rest on Holm’s p."] * (len(rows) > 1)
    if cohort.reference:
        notes.append("The figures are of the development cohort’s models, applied unchanged; the tests refit them.")
        locked = comparison.table.gain_basis != "optimism-corrected"
        if refitted := [row[0] for row, is_locked in zip(rows, locked, strict=True) if not is_locked]:
            notes.append(f"Refitted here and corrected for optimism instead: {'; '.join(refitted)}.")
    else:
        notes.append("The figures of fitted models are corrected for optimism by the bootstrap.")
    notes.append(f"Intervals are two-sided and tests {'one' if cohort.score.rule.one_sided else 'two'}-sided.")
    if (comparison.table.verdict == "qualified").any():
        notes.append("A qualified result passes the test but not every further check.")
    caption = f"Added value of {cohort.score_phrase} in predicting {cohort.subject}"
    return Grid(caption, [*header, "p", "Holm’s p", "Verdict"], rows, " ".join(notes))


def _effects(comparison: Comparison) -> Grid:
    main = comparison.main
    cohort = comparison.cohort
    lines = [line for line in _lines(comparison, "coefficients") if line["per"]]
    models = {"Alone": (comparison.rows[0].label, "with")} if main.names else {}
    models |= {"Without the score": (main.label, "without")} if main.names else {}
    models["With the score" if main.names else "Estimate [95% CI]"] = main.label, "with"
    by_term = {(line["covariates"], line["model"], line["term"], line["level"], line["per"]): line for line in lines}

    def cell(line: dict[str, Any], covariates: str, model: str) -> str:
        found = by_term.get((covariates, model, line["term"], line["level"], line["per"]))
        if found is None and covariates == comparison.rows[0].label:
            found = by_term.get((line["term"], "without", line["term"], line["level"], line["per"]))
        return "–" if found is None else "not estimable" if found["note"] else estimate(found, "effect", 2)

    rows = [
        [capitalised(term_label(cohort, line)), *(cell(line, *key) for key in models.values()), p_text(line["p_value"])]
        for line in lines
        if (line["covariates"], line["model"]) == (main.label, "with")
    ]
    note = f"Estimates with 95% intervals, from {main.family.name}"
    note += f"{', refitted in this cohort' * bool(cohort.reference)}, in {len(main.outcome):,} patients. "
    if main.names:
        note += "“Alone” is the model of that variable only, where one was fitted, in all patients who have it. "
    note += "Each p is from a two-sided Wald test in the model with the score. SD: standard deviation."
    caption = f"{(main.family.ratio_name or 'coefficient').capitalize()}s for {cohort.subject}"
    return Grid(caption, ["Variable", *models, "p"], rows, note)


def _performance(comparison: Comparison) -> Grid:
    cohort = comparison.cohort
    main = comparison.main
    alone = {line["measure"]: estimate(line, "value") for line in _lines(comparison, "score")}
    name = "validation" if cohort.reference else "predictions"
    lines = [line for line in _lines(comparison, name) if line["covariates"] == main.label]
    columns = {"Score alone": alone}
    if main.names:
        columns["Covariates"] = {line["measure"]: estimate(line, "without") for line in lines}
    with_score = columns["Covariates + score" if main.names else "Score, fitted"] = {
        line["measure"]: estimate(line, "with") for line in lines
    }
    if main.names:
        columns["Difference"] = {line["measure"]: estimate(line, "difference", signed=True) for line in lines}
    if comparison.forecast:
        names = comparison.forecast.named()
        places = dict(zip(names, [with_score, *([columns["Covariates"]] if main.names else []), alone], strict=False))
        for line in _lines(comparison, "calibration"):
            places[line["model"]].update(_calibration(line))
    columns = {heading: cells for heading, cells in columns.items() if cells}
    measures = dict.fromkeys([*with_score, *alone])
    rows = [[capitalised(name), *(cells.get(name, "–") for cells in columns.values())] for name in measures]
    note = (
        "Estimates with 95% intervals."
        + f" The score alone is judged in all {len(cohort.outcome):,} patients." * bool(alone)
    )
    if lines:
        how = "the development cohort’s, unchanged" if cohort.reference else "cross-validated in 10 folds"
        note += f" The models are {how}, and judged in {lines[0]['n']:,} patients."
    if lines and main.names:
        note += f" Covariates: {cohort.labels.joined(main.names)}."
    return Grid("Performance of the predictions", ["Measure", *columns], rows, note)


def _calibration(line: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Calibration slope", estimate(line, "slope", 2)
    if "observed_to_expected" in line:
        at = f" at {line['horizon']}" if line["horizon"] else ""
        yield f"Observed / expected{at}", estimate(line, "observed_to_expected", 2)


def _checks(comparison: Comparison) -> Grid:
    main = comparison.main
    rows = [
        [capitalised(check.condition), decimal(evidence.likelihood_ratio, 2), p_text(evidence.p_value)]
        for check, evidence in main.checks.items()
        if check is not JOINT or len(main.checks) > 2
    ]
    first = ["Main test", decimal(main.evidence.likelihood_ratio, 2), p_text(main.evidence.p_value)]
    cohort = comparison.cohort
    note = "Sites could not be checked."
    if cohort.sites is not None:
        note = f"There are {cohort.sites.nunique()} sites by {cohort.site_origin}."
    header = ["Test of the score", "Likelihood ratio", "p"]
    return Grid("Sensitivity analyses of the primary result", header, [first, *rows] if rows else [], note)


def _groups(comparison: Comparison) -> Grid:
    cohort = comparison.cohort
    labels = group_labels(cohort)
    sizes = {(line["variable"], line["group"]): line for line in _lines(comparison, "groups")}
    at_last = {(line["variable"], line["group"]): line for line in _lines(comparison, "survival")}
    horizon = list(comparison.evaluator.axis.horizons)[-1:]
    measure = "risk" if cohort.outcome.follow_up and cohort.outcome.follow_up.has_competing else "survival"
    rows = []
    variable = None
    for line in _lines(comparison, "hazard_ratios"):
        key = line["variable"], line["group"]
        if line["covariates"] != "none":
            continue
        if line["variable"] != variable:
            variable = line["variable"]
            rows.append([capitalised(cohort.labels.column(variable)), *[""] * (3 + len(horizon))])
        is_reference = line["group"] == line["against"]
        ratio = ["reference", ""] if is_reference else [estimate(line, "hazard_ratio", 2), p_text(line["p_value"])]
        estimates = [estimate(at_last[key], measure, 2)] if horizon else []
        rows.append([f" {labels[key]}", _patients(sizes[key]), *estimates, *ratio])
    header = ["Group", "Patients (events)", *(f"{measure.capitalize()} at {time} [95% CI]" for time in horizon)]
    whose = "the development cohort’s" if cohort.reference else "their"
    note = f"Hazard ratios are not adjusted for other variables. Numbers are cut at {whose} tertiles."
    note += " The score’s intervals and p-values allow for cross-validation." * (not cohort.score.rule.external)
    return Grid("Outcome by group", [*header, "Hazard ratio [95% CI]", "p"], rows, note)


def _threshold(comparison: Comparison) -> Grid:
    lines = _lines(comparison, "operating_point")
    threshold = comparison.threshold
    rows = [[capitalised(line["measure"]), estimate(line, "value")] for line in lines[1:]]
    at = f" at {lines[0]['horizon']}" if lines and "horizon" in lines[0] else ""
    note = f"Positive from a score of {short(threshold.value)} ({threshold.origin})." if threshold else ""
    note += " PPV and NPV: positive and negative predictive values."
    return Grid(f"The score as a test{at}", ["Measure", "Value [95% CI]"], rows, note)


def _subgroups(comparison: Comparison) -> Grid:
    labels = comparison.cohort.labels
    rows = []
    column = None
    for line in _lines(comparison, "subgroups"):
        if line["column"] != column:
            column = line["column"]
            rows.append([capitalised(labels.column(column)), "", "", "", p_text(line["interaction_p"])])
        estimates = estimate(line, "metric"), estimate(line, "effect", 2)
        rows.append([f" {labels.level(line['column'], line['level'])}", _patients(line), *estimates, ""])
    metric = comparison.cohort.outcome.metric_name
    header = ["Subgroup", _patients_heading(comparison), f"{metric} [95% CI]", "Effect [95% CI]", "Interaction p"]
    adjusted = f", adjusted for {labels.joined(comparison.main.names)}" if comparison.main.names else ""
    return Grid("The score in subgroups", header, rows, f"The effect is the {comparison.effect_name}{adjusted}.")

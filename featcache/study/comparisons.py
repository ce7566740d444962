"""From a study's [comparisons] and [external] cohorts to the steps that compare."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from featcache.cache.store import Cache
from featcache.commands.mil_options import SlideOptions
from featcache.commands.predict import PredictOptions
from featcache.study.choice import chosen_folder
from featcache.study.features import OF_A_COHORT, SET_BY_STUDY, FeatureSteps
from featcache.study.file import Section, keys_of, listed
from featcache.study.fits import read_cohort
from featcache.study.rivals import Rivals
from featcache.study.stamps import Stamp
from featcache.study.steps import Compare, Fit, Predict, arguments
from featcache_stats.api import CompareOptions, check_columns
from featcache_stats.clinical.patients import PatientTable, read_patients
from featcache_stats.common.errors import suggestion
from featcache_stats.common.options import parse
from featcache_stats.options import OutcomeOptions, TableOptions

NamedScores = dict[str, Fit | str]  # a run of the study, a file or a column

ALONE = "alone"  # the comparison that stands in where the study names none

_COMPARISON_KEYS = keys_of(CompareOptions) - keys_of(TableOptions, OutcomeOptions) - {"out", "reference"}
_EXTERNAL_KEYS = keys_of(TableOptions, SlideOptions) - SET_BY_STUDY | {
    *OF_A_COHORT,
    "cache",
    "import",
    "outcomes",
    "shared_ids",
    "site",
}


def _named_scores(section: Section, fits: Sequence[Fit], table: PatientTable) -> NamedScores:
    runs = {fit.name: fit for fit in fits}
    scores = NamedScores()
    for text in map(str, listed(section.values["scores"])):
        name, _, source = (part.strip() for part in text.rpartition("="))
        path = Path(section.resolved("path", source))
        if not (source in runs or table.has(source) or path.exists()):
            section.refuse(f'scores: "{source}" is no run of the study, column or file{suggestion(source, runs)}')
        if (name := name or source) in scores:
            section.refuse(f'scores: two are named "{name}"')
        scores[name] = runs.get(source) or (source if table.has(source) else str(path))
    return scores


def _expanded(section: Section, fits: Sequence[Fit], outcomes: Mapping[str, Any]) -> list[tuple[str, str, NamedScores]]:
    """Name each comparison of a section, with its outcome and scores: those that it lists, or else each run's."""
    if "scores" in section.values:
        if "fits" in section.values:
            section.refuse("give scores or fits, not both")
        outcome = section.choice("outcome", outcomes)
        table = read_patients(parse(TableOptions, {key: outcomes[outcome][key] for key in keys_of(TableOptions)}))
        return [(section.name, outcome, _named_scores(section, fits, table))]
    wanted = section.choices("outcome", outcomes)
    groups = section.choices("fits", {fit.group: 0 for fit in fits})
    chosen = [fit for fit in fits if fit.outcome in wanted and fit.group in groups]
    if not chosen:
        section.refuse("no run has its outcome")
    return [(f"{section.name}/{fit.name}", fit.outcome, {"score": fit}) for fit in chosen]


def comparison_steps(study: Section, fits: Sequence[Fit], outcomes: Mapping[str, Any], out: Path) -> list[Compare]:
    """In a study without comparisons, each run's score is reported alone."""
    steps = []
    rivals = {outcome: Rivals([fit for fit in fits if fit.outcome == outcome]) for outcome in outcomes}
    for section in study.group("comparisons") or [Section(study.file, ("comparisons", ALONE), {})]:
        section.allow({*_COMPARISON_KEYS, "outcome", "fits"})
        checked = set()
        is_for_every_run = "scores" not in section.values
        for name, outcome, scores in _expanded(section, fits, outcomes):
            sources = [{key: str(score.output) if isinstance(score, Fit) else score} for key, score in scores.items()]
            folder = out / "comparisons" / name
            supplied = {"scores": sources, "out": folder, "relabel": _labels(study, section, scores)}
            best_of = None
            if isinstance(tested := [*scores.values()][-1], Fit) and "one_of_several" not in section.values:
                supplied["one_of_several"] = len(rivals[tested.outcome].fits) > 1
                best_of = partial(rivals[tested.outcome].led_by, tested)
            options = section.options(CompareOptions, **outcomes[outcome], **supplied)
            if outcome not in checked:
                checked.add(outcome)
                with section.blamed():
                    check_columns(options, list(scores))
            needs = [score for score in scores.values() if isinstance(score, Fit)]
            shared = section.name if is_for_every_run else None
            steps.append(Compare(name, needs, Stamp(folder), options, outcome, scores, section=shared, best_of=best_of))
    return steps


def _labels(study: Section, section: Section, scores: NamedScores) -> list[Any]:
    """The study's [labels], less those of other comparisons' scores, and then the section's own."""
    named = (
        str(text).partition("=")[0].strip()
        for other in study.group("comparisons")
        for text in listed(other.values.get("scores", []))
        if "=" in str(text)
    )
    foreign = set(named) - scores.keys()
    shared = {key: text for key, text in study.section("labels").values.items() if key.split(":")[0] not in foreign}
    return [*([shared] if shared else []), *listed(section.values.get("relabel", []))]


def fair_comparisons(
    study: Section, comparisons: Sequence[Compare], outcomes: Mapping[str, Any], out: Path
) -> list[Compare]:
    """For each section that reports on every run of an outcome, the same of the scores that its splits choose.

    Where there is no such section, those scores are reported alone.
    """
    steps = []
    alone = Section(study.file, ("comparisons", ALONE), {})
    for outcome, cohort in outcomes.items():
        chosen = chosen_folder(out, outcome)
        scores: NamedScores = {"score": str(chosen)}
        sections = {step.section: step.options for step in comparisons if step.section and step.outcome == outcome}
        if not sections:
            relabel = _labels(study, alone, scores)
            sections[ALONE] = alone.options(CompareOptions, **cohort, scores=[scores], out=chosen, relabel=relabel)
        for name, original in sections.items():
            options = replace(original, scores=(scores,), out=chosen / name, one_of_several=False, best_of=None)
            steps.append(Compare(name, (), Stamp(chosen / name), options, outcome, scores))
    return steps


class External:
    """An external cohort: each run that is compared scores it, and each comparison is repeated on it."""

    def __init__(self, section: Section, study: Section, features: FeatureSteps, cache: str, out: Path) -> None:
        section.allow(_EXTERNAL_KEYS)
        if not {"table", "where"} & section.values.keys():
            section.refuse("say who its patients are, with table or where")
        has_files = not {"slides", "import"}.isdisjoint(section.values)
        if has_files and Path(section.location("cache", cache)).resolve() == Path(cache).resolve():
            section.refuse("its slides need a cache of their own, since they may share names with the study's")
        if "table" not in section.values:
            inherited = {key: value for key, value in study.section("cohort").values.items() if key != "where"}
            section = replace(section, values=inherited | dict(section.values))
        self._section = section
        self._out = out / "external" / section.name
        self._cache = section.location("cache", cache)
        self._features = features if self._cache == cache else features.elsewhere(section, self._cache)
        self._extracts = self._cache == cache or has_files
        self._outcomes = {outcome.name: outcome for outcome in study.group("outcomes")}
        section.section("outcomes").allow(self._outcomes)
        self._outcomes |= {outcome.name: outcome for outcome in section.group("outcomes")}
        self.predictions: dict[Fit, Predict] = {}

    def repeat(self, comparisons: Sequence[Compare]) -> list[Compare]:
        cohort = read_cohort(self._section, {step.outcome: self._outcomes[step.outcome] for step in comparisons})
        fits = list(dict.fromkeys(fit for step in comparisons for fit in step.runs.values()))
        sets = list(dict.fromkeys(name for fit in fits for name in fit.options.features))
        if self._extracts:
            self._check_sets(sets)
        self.predictions = {fit: self._prediction(fit, sets) for fit in fits}
        return [self._repeated(step, cohort[step.outcome]) for step in comparisons]

    def _check_sets(self, sets: Sequence[str]) -> None:
        known = [*self._features.sections, *Cache(self._cache).set_names()]
        if lacking := [name for name in sets if name not in known]:
            self._section.refuse(
                f'its cache has no set "{lacking[0]}"; give slides for a set that is extracted, and import for one '
                "that is imported"
            )

    def _repeated(self, original: Compare, cohort: Mapping[str, Any]) -> Compare:
        predicted = {name: self.predictions[fit] for name, fit in original.runs.items()}
        scores = original.scores | {name: str(step.options.out) for name, step in predicted.items()}
        folder = self._out / "comparisons" / original.name
        changes = {
            "scores": [{name: score} for name, score in scores.items()],
            "site": self._section.values.get("site"),
        }
        changes |= {"out": folder, "reference": original.options.out, "relabel": ()}  # the reference has the labels
        changes["best_of"] = None  # a choice among the development cohort's results is no choice among these
        if isinstance(tested := [*original.scores.values()][-1], Fit):
            changes["one_of_several"] = sum(fit.outcome == tested.outcome for fit in self.predictions) > 1
        with self._section.blamed():
            options = parse(CompareOptions, {**arguments(original.options), **cohort, **changes})
            check_columns(options, list(scores))
        name = f"{self._section.name}/{original.name}"
        needs = [original, *predicted.values()]
        return Compare(name, needs, Stamp(folder), options, original.outcome, original.scores, self._section.name)

    def _prediction(self, fit: Fit, sets: Sequence[str]) -> Predict:
        file = self._out / "scores" / f"{fit.name}.csv"
        own_sets = fit.options.features
        inherited = {key: getattr(fit.options, key) for key in ("encoder", "device", "memory")}
        inherited["features"] = own_sets[0]  # the run finds any others by their recipes
        inherited |= {"slide_mpp": None, "regions": None}  # the section's are for its extraction
        options = self._section.options(PredictOptions, run=fit.output, cache=self._cache, out=file, **inherited)
        needs = [fit, *(self._features.of_sets(own_sets, sets) if self._extracts else ())]
        return Predict(f"{self._section.name}/{fit.name}", needs, Stamp(file), options, own_sets)

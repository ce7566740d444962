"""The steps of a study. Each is one call of a command, and knows why it is out of date."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from featcache.cache.store import Cache
from featcache.commands.fit_mil import FitOptions, fit_mil, why_out_of_date
from featcache.commands.fit_selector import SelectorOptions
from featcache.commands.predict import PredictOptions, predict
from featcache.mil.runs.folder import RunFolder
from featcache.study.stamps import Stamp, content_hash, plain_options, table_hashes
from featcache_stats.api import METHOD_VERSION, CompareOptions, compare_clinical
from featcache_stats.common.errors import counted
from featcache_stats.common.options import Location, Options
from featcache_stats.common.pages import decimal, interval, p_text
from featcache_stats.comparison.verdict_words import VERDICTS

ReadsSlides = TypeVar("ReadsSlides", FitOptions, SelectorOptions, PredictOptions)


def arguments(options: Options) -> dict[str, Any]:
    return {option.name: getattr(options, option.name) for option in fields(options)}


def call(function: Callable[..., Any], options: Options) -> Any:
    return function(**arguments(options))


@dataclass(frozen=True, eq=False)
class Step(ABC):
    name: str
    needs: Sequence["Step"]

    kind: ClassVar[str]

    @abstractmethod
    def reasons(self) -> list[str]:
        """Say why the step is out of date, given that those it needs are not. Nothing is written."""

    @abstractmethod
    def run(self) -> str | None:
        """Do the work. Return a fault, if there was one that need not hold up the steps that follow."""

    @property
    def output(self) -> Path | None:
        """The file or folder that the step writes among the study's results."""
        return None

    def summary(self) -> str:
        """What the step found, once it is up to date."""
        return ""

    def unusable(self, set_name: str) -> set[str]:
        """The slides that a set filled by this step holds, but that the steps after it must not use."""
        return set()

    def _with_usable_slides(self, options: ReadsSlides, sets: Sequence[str]) -> ReadsSlides:
        unusable = {slide_id for step in self.needs for name in sets for slide_id in step.unusable(name)}
        return replace(options, leave_out=tuple(sorted(unusable))) if unusable else options


@dataclass(frozen=True, eq=False)
class Fit(Step):
    """A run records its own settings and data, so a change to the table that does not touch them redoes nothing."""

    options: FitOptions
    outcome: str
    group: str  # its section's name

    kind = "fit-mil"

    @property
    def output(self) -> Path:
        return Path(self.options.out)

    def _usable(self) -> FitOptions:
        return self._with_usable_slides(self.options, self.options.features)

    def alone(self) -> Self:
        """The same fit without the steps before it, which cannot be sent to a worker."""
        return replace(self, needs=(), options=self._usable())

    def reasons(self) -> list[str]:
        return why_out_of_date(self._usable())

    def run(self) -> None:
        call(fit_mil, self._usable())

    def summary(self) -> str:
        metrics = RunFolder(self.output).metrics()
        return f"{metrics['metric']} {decimal(metrics['value'])} in {counted(metrics['patients'], 'patient')}"


@dataclass(frozen=True, eq=False)
class StampedStep(Step):
    stamp: Stamp

    @property
    def output(self) -> Path:
        return self.stamp.output

    @abstractmethod
    def inputs(self) -> dict[str, Any]:
        """JSON data for each thing that the output depends on."""

    def unstated(self) -> set[str]:
        """The options among the inputs whose defaults may change without making the output out of date."""
        return set()

    @abstractmethod
    def make(self) -> dict[str, Any]:
        """Write the output, and return what the study's page is to say of it."""

    def reasons(self) -> list[str]:
        changes = self.stamp.changes(self.inputs(), self.unstated())
        # A new method brings new options, which the user has not changed.
        return ["the method changed"] if "the method changed" in changes else changes

    def run(self) -> None:
        self.stamp.check()
        inputs = self.inputs()  # taken first, so that a table edited meanwhile counts as changed
        self.stamp.write(inputs, self.unstated(), self.make())

    def summary(self) -> str:
        return str(self.stamp.facts.get("summary", ""))


def cached_slides(cache: Location, set_name: str, leave_out: Collection[str]) -> list[Any]:
    """What a set's slides were made from, as JSON data."""
    features = Cache(cache).open_set(set_name)
    left_out = set(leave_out)
    records = [record for slide_id, record in features.records().items() if slide_id not in left_out]
    return [features.recipe.fingerprint, *([record.slide_id, record.patient_id, record.source] for record in records)]


@dataclass(frozen=True, eq=False)
class Predict(StampedStep):
    options: PredictOptions
    sets: Sequence[str]  # that the run combines

    kind = "predict"

    def inputs(self) -> dict[str, Any]:
        leave_out = self._with_usable_slides(self.options, self.sets).leave_out
        return {
            "the method": METHOD_VERSION,  # an external cohort's scores are as cheap as the reports that they feed
            **plain_options(self.options),
            "the run": content_hash(self.options.run),
            "the table": table_hashes(self.options.table),
            "the slides": [cached_slides(self.options.cache[0], name, leave_out) for name in self.sets],
        }

    def make(self) -> dict[str, Any]:
        result = call(predict, self._with_usable_slides(self.options, self.sets))
        return {"summary": f"{counted(len(result.rows), 'patient')} scored"}


@dataclass(frozen=True, eq=False)
class Compare(StampedStep):
    options: CompareOptions
    outcome: str
    scores: dict[str, Fit | str]  # by name: a run of the study, a file or a column. The last is under test.
    external: str | None = None  # the name of its cohort, if that is not the study's own
    section: str | None = None  # its name, if it makes a report for every run
    best_of: Callable[[], int | None] | None = None  # how many runs the tested one leads, once they are fitted

    kind = "compare-clinical"

    @property
    def runs(self) -> dict[str, Fit]:
        return {name: source for name, source in self.scores.items() if isinstance(source, Fit)}

    def _best_of(self) -> int | None:
        return self.options.best_of or (self.best_of() if self.best_of else None)

    def inputs(self) -> dict[str, Any]:
        sources = [pair for named in self.options.scores for pair in named.items()]
        scores = [(name, content_hash(source) if Path(source).is_absolute() else source) for name, source in sources]
        return {
            "the method": METHOD_VERSION,
            **plain_options(self.options),
            "the ranking": self._best_of(),
            "the table": table_hashes(self.options.table),
            "the scores": scores,
            "the reference": self.options.reference and content_hash(self.options.reference),
        }

    def make(self) -> dict[str, Any]:
        result = call(compare_clinical, replace(self.options, best_of=self._best_of()))
        main = next(row for row in result.rows if row["main"])
        alone = result.tables["score"].filter(like="value").iloc[0].to_dict() if "score" in result.tables else None
        figures = [f"{result.metric} {interval(alone, 'value')} alone"] if alone else []
        if result.covariates:
            figures.append(f"gain {decimal(main['gain'], signed=True)} over {main['covariates']}")
        summary = "; ".join([f"{VERDICTS[result.verdict]}, {p_text(result.p_value, 'p')}", *figures])
        facts = {"finding": result.finding, "verdict": result.verdict, "p": result.p_value, "alone": alone}
        return facts | {"gain": {key: main[key] for key in ("gain", "gain_low", "gain_high")}, "summary": summary}

"""The steps of a study. Each is one call of a command, and knows why it is out of date."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from featcache.cache.store import Cache
from featcache.commands.fit_selector import SelectorOptions, fit_selector
from featcache.mil.api import FitOptions, PredictOptions, fit_mil, predict
from featcache.mil.folder import RunFolder
from featcache.mil.plan import plan_fit
from featcache.study.stamps import Stamp, content_hash, plain_options
from featcache_stats.api import CompareOptions, compare_clinical
from featcache_stats.common.options import Options


def arguments(options: Options) -> dict[str, Any]:
    return {each.name: getattr(options, each.name) for each in fields(options)}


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


@dataclass(frozen=True, eq=False)
class Fit(Step):
    """A run records its own settings and data, so a change to the table that does not touch them redoes nothing."""

    options: FitOptions
    outcome: str
    group: str  # its section's name

    kind = "fit-mil"

    @property
    def folder(self) -> Path:
        return Path(self.options.out)

    def reasons(self) -> list[str]:
        if not RunFolder(self.folder).started:
            return ["it has not been made"]
        (fit,) = plan_fit(self.options).fits
        return fit.folder.changes(fit.settings) or ([] if fit.folder.whole else ["it is unfinished"])

    def run(self) -> None:
        call(fit_mil, self.options)


@dataclass(frozen=True, eq=False)
class StampedStep(Step):
    stamp: Stamp

    @abstractmethod
    def inputs(self) -> dict[str, Any]:
        """JSON data for each thing that the output depends on."""

    @abstractmethod
    def make(self) -> str:
        """Write the output, and return a line about it for the study's page."""

    def reasons(self) -> list[str]:
        return self.stamp.changes(self.inputs())

    def run(self) -> None:
        inputs = self.inputs()  # taken first, so that a table edited meanwhile counts as changed
        self.stamp.write(inputs, self.make())


def _slides(options: SelectorOptions | PredictOptions) -> list[Any]:
    features = Cache(options.cache).open_set(options.features)
    records = features.records().values()
    return [features.recipe.fingerprint, *([each.slide_id, each.patient_id, each.source] for each in records)]


@dataclass(frozen=True, eq=False)
class FitSelector(StampedStep):
    options: SelectorOptions

    kind = "fit-selector"

    def inputs(self) -> dict[str, Any]:
        regions = [content_hash(each) for each in self.options.regions]
        return {**plain_options(self.options), "the regions": regions, "the slides": _slides(self.options)}

    def make(self) -> str:
        return f"Accuracy {call(fit_selector, self.options).accuracy:.3f} on slides held out."


@dataclass(frozen=True, eq=False)
class Predict(StampedStep):
    options: PredictOptions

    kind = "predict"

    def inputs(self) -> dict[str, Any]:
        return {
            **plain_options(self.options),
            "the run": content_hash(self.options.run),
            "the table": [content_hash(each) for each in self.options.table],
            "the slides": _slides(self.options),
        }

    def make(self) -> str:
        call(predict, self.options)
        return ""


@dataclass(frozen=True, eq=False)
class Compare(StampedStep):
    options: CompareOptions
    outcome: str
    scores: dict[str, Fit | str]  # by name: a run of the study, a file or a column. The last is under test.

    kind = "compare-clinical"

    @property
    def runs(self) -> dict[str, Fit]:
        return {name: each for name, each in self.scores.items() if isinstance(each, Fit)}

    def inputs(self) -> dict[str, Any]:
        sources = [pair for each in self.options.scores for pair in each.items()]
        scores = [(name, content_hash(source) if Path(source).is_absolute() else source) for name, source in sources]
        return {
            **plain_options(self.options),
            "the table": [content_hash(each) for each in self.options.table],
            "the scores": scores,
            "the reference": self.options.reference and content_hash(self.options.reference),
        }

    def make(self) -> str:
        return str(call(compare_clinical, self.options).finding)

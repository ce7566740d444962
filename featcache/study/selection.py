"""The step of a study that trains a patch selector."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from featcache.cache.store import Cache
from featcache.commands.fit_selector import SelectorOptions, fit_selector
from featcache.study.stamps import content_hash, plain_options
from featcache.study.steps import StampedStep, cached_slides, call
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import examples

if TYPE_CHECKING:
    from featcache.selector import model
else:
    model = deferred("featcache.selector.model")


@dataclass(frozen=True, eq=False)
class FitSelector(StampedStep):
    options: SelectorOptions
    stated: Collection[str]  # the keys of its section
    used_by: Collection[str]  # the study's sets that name it

    kind = "fit-selector"

    def _usable(self) -> SelectorOptions:
        return self._with_usable_slides(self.options, [str(self.options.features)])

    def inputs(self) -> dict[str, Any]:
        return {
            **plain_options(self.options),
            "the regions": [content_hash(path) for path in self.options.regions],
            "the slides": cached_slides(self.options.cache, str(self.options.features), self._usable().leave_out),
        }

    def unstated(self) -> set[str]:
        return plain_options(self.options).keys() - set(self.stated)

    def reasons(self) -> list[str]:
        return [] if self._kept_for() else super().reasons()

    def make(self) -> dict[str, Any]:
        result = call(fit_selector, self._usable())
        return {"summary": f"accuracy {result.accuracy:.3f} on slides held out"}

    def summary(self) -> str:
        if sets := self._kept_for():
            return (
                f"kept although its slides have changed, since it is in the recipe of {examples(sets)}; to train it "
                "again, delete that with featcache remove"
            )
        return super().summary()

    def _kept_for(self) -> list[str]:
        """The sets made with this selector, if only its slides have changed, as when a new version cuts them again.

        Training it again would give those sets another recipe, and so stop the study.
        """
        if super().reasons() != ["the slides changed"] or not (self.output / model.FILE).is_file():
            return []
        digest = model.Selector.load(self.output).digest
        sets = (found for found in Cache(self.options.cache).sets(None) if found.name in self.used_by)
        return [found.name for found in sets if found.recipe.sampling.get("selector") == digest]

"""From a study's [features] and [selectors] to the steps that fill a cache."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from featcache.commands.extract import ExtractOptions
from featcache.commands.fit_selector import SelectorOptions
from featcache.commands.import_features import ImportOptions
from featcache.encoders.resolve import resolve
from featcache.study.extraction import Extract
from featcache.study.file import Section, keys_of
from featcache.study.importing import Import
from featcache.study.selection import FitSelector
from featcache.study.stamps import Stamp
from featcache.study.steps import Step

SET_BY_STUDY = {"cache", "name", "scheduler", "shard", "dry_run", "page", "out", "overwrite", "leave_out"}
OF_A_COHORT = ("slides", "slide_mpp", "regions", "max_failures", "replace")  # never carried over to an external cohort


class FeatureSteps:
    """Makes each set's step when it is first asked for, after those that it needs. `steps` is in that order."""

    def __init__(self, study: Section, *, cache: str, out: Path, scheduler: Any) -> None:
        self._cache = cache
        self._out = out
        self._scheduler = scheduler
        self._prefix = ""
        self._selector_sections = {section.name: section for section in study.group("selectors")}
        sections = study.group("features")
        if not sections and "slides" in study.values:
            sections = [Section(study.file, ("features", "resnet18"), {})]
        self.sections = {section.name: self._completed(section, study) for section in sections}
        self._sets: dict[str, Extract | Import] = {}
        self._selectors: dict[str, FitSelector] = {}
        self._asked: set[tuple[str, ...]] = set()
        self.steps: list[Step] = []

    @staticmethod
    def _completed(section: Section, study: Section) -> Section:
        if "import" in section.values:
            section.allow({"import", "encoder", "slide_mpp"})
            return section
        section.allow(keys_of(ExtractOptions) - SET_BY_STUDY | {"import"})
        if isinstance(section.values.get("encoder"), list):
            section.refuse("give each encoder a section of its own; sections with the same options share one read")
        defaults = {"encoder": section.name}
        if "slides" in study.values and "from_pixels" not in section.values:
            defaults["slides"] = study.values["slides"]
        return replace(section, values={**defaults, **section.values})

    def _imported_elsewhere(self, cohort: Section) -> dict[str, Section]:
        """An external cohort's `import` is one folder, or a folder for each of the study's imported sets."""
        imported = {name: section for name, section in self.sections.items() if "import" in section.values}
        folders = cohort.values.get("import", {})
        if not isinstance(folders, dict):
            if not imported:
                cohort.refuse("import needs a study that imports its own features, since the models must know them")
            if len(imported) > 1:
                cohort.refuse(f'name the set of each folder, as in import = {{ {next(iter(imported))} = "FOLDER" }}')
            folders = dict.fromkeys(imported, folders)
        elif folders:
            cohort.section("import").allow(imported)
        scale = {key: value for key, value in cohort.values.items() if key == "slide_mpp"}
        return {
            name: replace(cohort, values=_without(imported[name].values, ["slide_mpp"]) | scale | {"import": folder})
            for name, folder in folders.items()
        }

    def elsewhere(self, cohort: Section, cache: str) -> "FeatureSteps":
        """The sets that an external cohort's slides or feature files can give, in its own cache."""
        own = {key: value for key, value in cohort.values.items() if key in OF_A_COHORT}
        other = copy(self)
        other.sections = self._imported_elsewhere(cohort)
        for name, section in self.sections.items() if "slides" in own else ():
            if "from_pixels" in section.values:
                other.sections[name] = section
            elif "import" not in section.values:
                other.sections[name] = replace(section, values=_without(section.values, OF_A_COHORT) | own)
        other._cache = cache
        other._prefix = f"{cohort.name}/"
        other._sets = {}
        other._asked = set()
        return other

    def of_set(self, name: str, among: Iterable[str] = ()) -> list[Step]:
        """Return the step of a set, unless only the cache knows it. Sets `among` may share its read."""
        if name not in self.sections:
            return []
        if name not in self._sets and "import" in self.sections[name].values:
            self._add_import(name)
        if name not in self._sets:
            self._add_extraction(
                self.sections[name], [self.sections[other] for other in among if other in self.sections]
            )
        return [self._sets[name]]

    def of_sets(self, names: Iterable[str], among: Iterable[str] = ()) -> list[Step]:
        return list(dict.fromkeys(step for name in names for step in self.of_set(name, among)))

    def encoder_folder(self, name: str) -> str | None:
        """The folder of a set's encoder, if it has one: a recipe cannot say where that is."""
        section = self.sections.get(name)
        encoder = section and section.resolved("encoder", section.values.get("encoder"))
        return encoder if encoder and Path(encoder).is_absolute() else None

    def _ask(self, section: Section) -> None:
        if section.title in self._asked:
            section.refuse("it needs itself, by way of selector, from_pixels or features")
        self._asked.add(section.title)

    def _add_import(self, name: str) -> None:
        section = self.sections[name]
        options = section.options(ImportOptions, folder=section.location("import", ""), cache=self._cache, name=name)
        step = Import(self._prefix + name, (), options, Stamp(self._out / "imports" / f"{self._prefix}{name}"))
        with section.blamed():
            step.check()
        self._sets[name] = step
        self.steps.append(step)

    def _add_extraction(self, section: Section, others: list[Section]) -> None:
        self._ask(section)
        shared = _without(section.values, ["encoder"])
        alike = {other.name: other for other in (section, *others) if _without(other.values, ["encoder"]) == shared}
        encoders: dict[str, Any] = {}
        for name, other in alike.items():
            encoder = other.resolved("encoder", other.values["encoder"])
            if name not in self._sets and encoder not in encoders.values():
                with other.blamed():
                    resolve(encoder)
                encoders[name] = encoder
        needs = self.of_set(str(section.values["from_pixels"])) if "from_pixels" in section.values else []
        supplied = {"cache": self._cache, "name": list(encoders), "encoder": list(encoders.values())}
        if (selector := str(section.values.get("selector"))) in self._selector_sections:
            needs.append(step := self.of_selector(selector))
            supplied["selector"] = str(step.options.out)
        options = section.options(ExtractOptions, **supplied)
        extract = Extract(self._prefix + ", ".join(encoders), needs, options, self._scheduler)
        if not needs:
            with section.blamed():
                extract.check()
        self._sets |= dict.fromkeys(encoders, extract)
        self.steps.append(extract)

    def of_selector(self, name: str) -> FitSelector:
        if name not in self._selectors:
            section = self._selector_sections[name]
            folder = self._out / "selectors" / name
            self._ask(section)
            section.allow(keys_of(SelectorOptions) - SET_BY_STUDY)
            features = section.choice("features", self.sections)
            options = section.options(SelectorOptions, cache=self._cache, features=features, out=folder, overwrite=True)
            if lost := [path for path in options.regions if not Path(path).exists()]:
                section.refuse(f"regions: there is no {lost[0]}")
            stated = {*section.values, "features"}
            used_by = [key for key, other in self.sections.items() if str(other.values.get("selector")) == name]
            self._selectors[name] = FitSelector(name, self.of_set(features), Stamp(folder), options, stated, used_by)
            self.steps.append(self._selectors[name])
        return self._selectors[name]

    def add_all(self) -> None:
        for name in self.sections:
            self.of_set(name, among=self.sections)
        for name in self._selector_sections:
            self.of_selector(name)


def _without(values: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: values[key] for key in values.keys() - set(keys)}

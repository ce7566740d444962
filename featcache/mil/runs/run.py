"""A finished run, opened to be applied: its models, and which of them have seen whom."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from featcache.cache.recipe import differences, digest
from featcache.cache.store import Cache, FeatureSet
from featcache.commands.mil_options import ApplyOptions, SelectionOptions
from featcache.mil.data.bags import Bags
from featcache.mil.data.cohort import Patient
from featcache.mil.finetune.api import FinetuneOptions
from featcache.mil.heads.base import GroupRNG, Head, Shape
from featcache.mil.heads.registry import HEADS
from featcache.mil.runs.checkpoints import read_model
from featcache.mil.runs.folder import RunFolder
from featcache.mil.training.objectives import OBJECTIVES
from featcache_stats.clinical.cells import tcga_patient
from featcache_stats.clinical.tables import read_table
from featcache_stats.common.errors import DataError, counted, examples
from featcache_stats.common.options import Options
from featcache_stats.common.run_files import METRICS, SLIDES, SPLITS

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Options)


class Run:
    def __init__(self, options: ApplyOptions) -> None:
        self._options, self.folder = options, RunFolder(Path(options.run))
        self.settings = self.folder.settings()
        if not self.folder.finished:
            raise DataError(f"{options.run} is not finished; give its fit-mil command again to resume it")
        self.kind, self.objective = HEADS[self.settings["options"]["head"]], OBJECTIVES[self.settings["loss"]]
        self.numbers = range(1, self.settings["splits"] + 1)
        self.class_shares: dict[str, float] = self.folder.read_json(METRICS)["class_shares"]
        self.rules = self._stored(SelectionOptions)
        self.tuning = replace(self._stored(FinetuneOptions), encoder=options.encoder)

    def _stored(self, kind: type[T]) -> T:
        stored = self.settings["options"]
        return kind(**{each.name: stored[each.name] for each in fields(kind) if each.name in stored})

    def matching_set(self) -> FeatureSet:
        """Open the features that the user named, or else the cache's set that has the run's embedding."""
        options, recipe = self._options, self.settings["recipe"]
        cache = Cache(options.cache)
        sets = cache.sets(options.features) or [cache.open_set()]
        faults = {each.name: differences(recipe["embedding"], each.recipe.embedding) for each in sets}
        matching = [each for each in sets if not faults[each.name]]
        if not matching:
            found = "; ".join(f'set "{name}" differs in {", ".join(each)}' for name, each in faults.items())
            remedy = f"make matching ones with featcache extract --like {options.run}"
            if recipe["embedding"].get("imported"):
                remedy = "if one encoder made both, import them with the same --encoder"
            raise DataError(
                f"{options.run} was trained on other features (the run against the cache): {found}; {remedy}"
            )
        if len(matching) > 1:
            matching = [each for each in matching if not differences(recipe, each.recipe.to_json())]
        return matching[0] if len(matching) == 1 else cache.open_set(options.features)

    def head(self, number: int, device: torch.device) -> Head:
        """Load the model of one split."""
        model = read_model(self.folder.model_path(number), digest(self.settings))
        hidden = self.settings["schedules"][model.candidate]["hidden"]
        shape = Shape(model.weights["project.centre"].shape[-1], hidden, model.weights["shift"].shape[-1])
        head = self.kind(shape, GroupRNG([0]))
        head.load_state_dict(model.weights)
        return head.to(device).eval()

    def tuned_bags(
        self, feature_set: FeatureSet, patients: Sequence[Patient], numbers: Sequence[int], device: torch.device
    ) -> Iterator[Bags]:
        """Yield the patients' bags as the tuned encoder of each of these splits sees them."""
        from featcache.mil.finetune.tuner import Tuner

        tuner = Tuner(self.tuning, feature_set, patients, device)
        for number in numbers:
            model = read_model(self.folder.model_path(number), digest(self.settings), with_encoder=True)
            yield tuner.saved(model.encoder_weights)

    def unseen_by(self, feature_set: FeatureSet, slides: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
        """For each patient, given with their slides' fingerprints, list the splits that did not learn from them.

        Validation patients chose a model's epoch and scale, so that model has seen them too.
        """
        owners, seen = dict(self._rows(SLIDES, "fingerprint", "patient_id")), self._seen()
        namesakes = [
            patient
            for patient, fingerprints in slides.items()
            if patient in seen and all(owners.get(each) != patient for each in fingerprints)
        ]
        strangers = self._strangers(namesakes, feature_set, owners) if namesakes else set()
        unseen = {}
        for patient, fingerprints in slides.items():
            aliases = {owners[each] for each in fingerprints if each in owners} | ({patient} - strangers)
            unseen[patient] = sorted(set(self.numbers).difference(*(seen.get(each, ()) for each in aliases)))
        return unseen

    def origin(self, numbers: Sequence[int]) -> str:
        """Say what a score is that comes from the models of these splits."""
        return "external" if len(numbers) == len(self.numbers) else "cross-validated"

    def _rows(self, name: str, *columns: str) -> Iterator[tuple[Any, ...]]:
        table = read_table(self.folder.path / name)
        return zip(*(table.text(column) for column in columns), strict=True)

    def _seen(self) -> dict[str, set[int]]:
        seen: dict[str, set[int]] = {}
        for patient, number, role in self._rows(SPLITS, "patient_id", "split", "role"):
            if role != "test":
                seen.setdefault(patient, set()).add(int(number))
        return seen

    def _strangers(self, namesakes: Sequence[str], feature_set: FeatureSet, owners: Mapping[str, str]) -> set[str]:
        """Decide which of those with a training patient's id, but none of that patient's slides, are someone else."""
        if self._options.shared_ids != "auto":
            return set(namesakes) if self._options.shared_ids == "different" else set()
        elsewhere = all(record.fingerprint not in owners for record in feature_set.records().values())
        strangers = [each for each in namesakes if elsewhere and each.isdigit()]
        doubtful = [each for each in namesakes if each not in strangers and not tcga_patient(each)]
        for ids, taken, otherwise in ((strangers, "other people", "same"), (doubtful, "the same people", "different")):
            if ids:
                log.warning(
                    "%s with new slides but the id of a training patient (%s) are taken to be %s; "
                    "if that is wrong, give --shared-ids %s",
                    counted(len(ids), "patient"), examples(ids, 3), taken, otherwise,
                )  # fmt: skip
        return set(strangers)

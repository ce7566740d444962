"""A finished run, opened to be applied."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from featcache.cache.recipe import differences
from featcache.cache.store import Cache, FeatureSet
from featcache.mil.data.arrays import ArrayBag
from featcache.mil.data.twins import signature
from featcache.mil.runs.checkpoints import read_checkpoint
from featcache.mil.runs.ensemble import Ensemble
from featcache.mil.runs.folder import RunFolder
from featcache.mil.runs.manifest import RunManifest
from featcache.mil.runs.provenance import Participants
from featcache_stats.common.errors import DataError, UsageError, counted
from featcache_stats.common.options import user_path

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TrainedRun(Ensemble):
    """An ensemble that knows its recipe and its patients, and never scores one with a model that learnt from them."""

    folder: RunFolder
    manifest: RunManifest
    participants: Participants
    threshold: float | None  # of two classes, the share of the positive one in training

    def matching_set(self, cache: Cache, name: str | None = None) -> FeatureSet:
        """Open the set `name`, or else the cache's set that has the run's embedding."""
        recipe = self.manifest.feature_recipe
        sets = cache.sets(name) or [cache.open_set()]
        faults = {found.name: differences(recipe.embedding, found.recipe.embedding) for found in sets}
        matching = [found for found in sets if not faults[found.name]]
        if not matching:
            listed = "; ".join(f'set "{name}" differs in {", ".join(fault)}' for name, fault in faults.items())
            remedy = f"make matching ones with featcache extract --like {self.folder.path}"
            if recipe.embedding.get("imported"):
                remedy = "if one encoder made both, import them with the same --encoder"
            raise DataError(
                f"{self.folder.path} was trained on other features (the run against the cache): {listed}; {remedy}"
            )
        if len(matching) > 1:
            matching = [found for found in matching if not differences(recipe.to_json(), found.recipe.to_json())]
        return matching[0] if len(matching) == 1 else cache.open_set(name)

    def _encoder_weights(self, number: int) -> Mapping[str, Tensor]:
        return read_checkpoint(self.folder.model_path(number), self.manifest.id, with_encoder=True).encoder_weights

    def _splits_for(self, bags: Sequence[ArrayBag]) -> list[list[int]]:
        if self.manifest.settings.finetuning.finetune:
            raise UsageError(
                f"{self.folder.path} is fine-tuned, so it scores pixels and not features; "
                "use featcache.predict on a cache that keeps pixels"
            )
        twins = self.participants.twins(np.stack([signature(bag.features) for bag in bags]))
        splits = [self.participants.unseen_splits({patient} if patient else set()) for patient in twins]
        if not any(splits):
            raise DataError(f"every model of {self.folder.path} has learnt from these patches, so none may score them")
        if known := sum(len(numbers) < len(self.models) for numbers in splits):
            log.warning(
                "%s from the run's own slides: only models that did not see them are used", counted(known, "bag")
            )
        return splits


def load_model(path: str | os.PathLike[str], *, device: str = "auto") -> TrainedRun:
    """Open a finished run as a model that scores and explains bags in memory.

    The bags must hold features from the run's encoder, and the patches that its selection would keep. One that the
    run was trained on is known by its features, and is scored only by the models that did not see it.

    Parameters
    ----------
    path : str or path
        A folder written by `fit_mil`.
    device : str, default "auto"
        auto, cpu, cuda, cuda:N or mps.

    Returns
    -------
    Ensemble
        It has `predict(bags)`, `explain(bag)` and `heatmap(bag, coords)`.

    Examples
    --------
    >>> import featcache, h5py, numpy as np, pandas as pd
    >>> from pathlib import Path
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"patient_id": [f"p{number}" for number in range(16)], "idh": [0, 1] * 8})
    >>> Path("h5").mkdir()
    >>> for patient, idh in table.to_numpy():
    ...     with h5py.File(f"h5/{patient}.h5", "w") as file:
    ...         file["features"] = rng.normal(idh, size=(30, 4))
    ...         file["coords"] = 224 * np.argwhere(np.ones((6, 5)))
    >>> _ = featcache.import_features("h5", cache="cache", name="uni")
    >>> run = featcache.fit_mil("cache", table=table, label="idh", repeats=1, out="run")
    >>> model = featcache.load_model("run")
    >>> model.predict([rng.normal(size=(30, 4))])["models"].tolist()
    [4]
    """
    folder = RunFolder(user_path(path))
    manifest = folder.manifest()
    if not folder.finished:
        raise DataError(f"{folder.path} is not finished; give its fit-mil command again to resume it")
    settings = manifest.settings
    shares = folder.metrics()["class_shares"]
    numbers = range(1, manifest.splits + 1)
    return TrainedRun(
        predicts=manifest.predicts,
        classes=manifest.classes,
        quantity=next(iter(manifest.outcome["label"]), None) or manifest.outcome["target"] or "Risk",
        loss=manifest.loss,
        head=settings.head,
        configs=settings.configs,
        models={number: read_checkpoint(folder.model_path(number), manifest.id) for number in numbers},
        spatial_order=settings.patches.spatial_order,
        device=device,
        folder=folder,
        manifest=manifest,
        participants=Participants(folder),
        threshold=shares[manifest.classes[1]] if len(shares) == 2 else None,
    )

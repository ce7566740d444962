"""A finished run or a packaged model, opened to be applied."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from featcache.cache.recipe import Recipe, differences
from featcache.cache.store import Cache, FeatureSet
from featcache.mil.data.arrays import ArrayBag, bags_by_set
from featcache.mil.data.twins import signature
from featcache.mil.explain.scales import ScoreScale, run_scales
from featcache.mil.heads.own import applied_head
from featcache.mil.runs.checkpoints import read_checkpoint
from featcache.mil.runs.development import Development
from featcache.mil.runs.ellipsoids import Rows
from featcache.mil.runs.ensemble import Ensemble
from featcache.mil.runs.familiarity import Familiarity, sampled_rows
from featcache.mil.runs.folder import FAMILIARITY, RunFolder
from featcache.mil.runs.manifest import RunManifest
from featcache.mil.runs.model_folder import ModelFolder, folder_of
from featcache.mil.runs.provenance import Participants, UnknownParticipants
from featcache.mil.runs.tables import read_predictions
from featcache_stats.common.errors import DataError, UsageError, counted, examples
from featcache_stats.common.options import user_path
from featcache_stats.common.run_files import PREDICTIONS
from featcache_stats.common.spelling import spelled

log = logging.getLogger(__name__)

_TISSUE_RULES = ("tissue", "min_tissue", "max_pen", "regions")  # of a recipe's sampling


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TrainedRun(Ensemble):
    """An ensemble that knows its recipe and its patients, and never scores one with a model that learnt from them."""

    folder: RunFolder
    manifest: RunManifest
    participants: Participants
    threshold: float | None  # of two classes, the share of the positive one in training

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The out-of-sample scores of its own patients, as far as it holds them."""
        return read_predictions(self.folder.path / PREDICTIONS)

    @cached_property
    def development(self) -> Development:
        return Development.of_run(self.folder)

    @property
    def scales(self) -> tuple[ScoreScale, ...]:
        """The colour scales of its heatmaps."""
        return run_scales(self.predictions, self.classes)

    @cached_property
    def familiarity(self) -> Familiarity | None:
        return Familiarity.read(self.folder.path / FAMILIARITY, self.manifest.id)

    def predict(self, bags: Iterable[Any] | Mapping[Any, Any]) -> pd.DataFrame:
        """Score bags, and place each in the development cohort.

        Parameters
        ----------
        bags : list of arrays, or dict of them by name
            A (patches, features) array or tensor for each patient, or an item of a feature set's `dataset()`. For a
            model of several feature sets, a tuple of one for each set.

        Returns
        -------
        pandas.DataFrame
            A row a bag: `score`, `spread` and `models`, then `percentile`, `group`, for survival the risk at each
            horizon, and `unfamiliar`.

        Examples
        --------
        See `load_model`.
        """
        sets = bags_by_set(bags.values() if isinstance(bags, Mapping) else bags, self.widths)
        scores = self._predict(sets)
        table = scores.join(self.judge(scores, (bag.features[sampled_rows(len(bag.features))] for bag in sets[0])))
        return table.set_axis(list(bags)) if isinstance(bags, Mapping) else table

    def judge(self, scores: pd.DataFrame, samples: Iterable[Rows]) -> pd.DataFrame:
        """Place rows of scores in the development cohort, given the `sampled_rows` of their bags."""
        placed = self.development.place(scores)
        return placed.assign(unfamiliar=self.familiarity.unfamiliar(samples) if self.familiarity else None)

    def matching_sets(self, cache: Cache, name: str | None = None) -> list[FeatureSet]:
        """Open the cache's set for each of the run's, in the run's order. One of them is the set `name`."""
        if not self.manifest.other_recipes:
            found = self._matching(cache, name, self.manifest.feature_recipe)
            return found if len(found) == 1 else [cache.open_set(name)]
        sets: list[FeatureSet] = []
        for recipe, trained in zip(self.manifest.feature_recipes, self.manifest.set_names, strict=True):
            found = self._matching(cache, None, recipe)
            if (
                len(found) != 1
                or [other.embedding for other in self.manifest.feature_recipes].count(recipe.embedding) > 1
            ):
                found = [other for other in cache.sets(None) if other.name == trained]
            if not found or differences(recipe.embedding, found[0].recipe.embedding):
                raise DataError(
                    f"{self.folder.path} combines the sets {examples(self.manifest.set_names)}, and recipes do not "
                    f'tell which of the cache\'s stands for "{trained}"; give it that name'
                )
            sets += found
        if name is not None and name not in (names := [found.name for found in sets]):
            raise UsageError(f'--features "{name}" is not among the sets that this model combines, {examples(names)}')
        return sets

    def warn_of_other_patches(self, sets: Sequence[FeatureSet]) -> None:
        """Warn where its `matching_sets` took their patches from other parts of a slide than its own did."""
        names = (*_TISSUE_RULES, "selector") if self.manifest.uses_selector else _TISSUE_RULES
        for recipe, feature_set in zip(self.manifest.feature_recipes, sets, strict=True):
            trained, found = ({name: own.sampling.get(name) for name in names} for own in (recipe, feature_set.recipe))
            if changes := differences(trained, found):
                log.warning(
                    'Set "%s" chose its patches otherwise than the model\'s slides did, which can change the scores '
                    "(the model against the cache: %s); %s",
                    feature_set.name, "; ".join(changes), spelled("extract with --like the model"),
                )  # fmt: skip

    def _matching(self, cache: Cache, name: str | None, recipe: Recipe) -> list[FeatureSet]:
        """List the sets that have this embedding. Of several, only those that have the whole recipe."""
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
        return matching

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


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PackagedModel(TrainedRun):
    """A run without its patients, so all of its models score everyone."""

    folder: ModelFolder

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return pd.DataFrame({"score": []})

    @cached_property
    def development(self) -> Development:
        return self.folder.part("development", Development)

    @property
    def scales(self) -> tuple[ScoreScale, ...]:
        return self.development.scales


def load_model(path: str | os.PathLike[str], *, device: str = "auto", head: Any = None) -> TrainedRun:
    """Open a finished run or a packaged model, which then scores and explains bags in memory.

    The bags must hold features from the run's encoder, and the patches that its selection would keep. One that a
    run was trained on is known by its features, and is scored only by the models that did not see it. A
    packaged model cannot know it.

    Parameters
    ----------
    path : str or path
        A folder written by `fit_mil` or `package`.
    device : str, default "auto"
        auto, cpu, cuda, cuda:N or mps.
    head : nn.Module, a class of one, or "MODULE:CLASS", optional
        For a model with a head of your own: that head again, since a model names no code to run.

    Returns
    -------
    Ensemble
        It has `predict(bags)`, `explain(bag)` and `heatmap(bag, coords)`.

    Examples
    --------
    >>> import featcache, numpy as np, pandas as pd
    >>> from featcache.synthetic.features import example_cache
    >>> table = pd.DataFrame({"patient_id": [f"slide-{number}" for number in range(1, 17)], "idh": [0, 1] * 8})
    >>> cache = example_cache("cache", slides=16)
    >>> run = featcache.fit_mil(cache, table=table, label="idh", head="mean", repeats=1, out="run")
    >>> bag = np.random.default_rng(0).normal(size=(30, 8))
    >>> featcache.load_model("run").predict([bag])["models"].tolist()
    [4]
    """
    model = open_model(path, device=device)
    return replace(model, head=applied_head(model.head, head))


def open_model(path: str | os.PathLike[str], *, device: str = "auto") -> TrainedRun:
    """Open a run or a packaged model without a user's own head, which is enough to describe or to copy it."""
    folder = folder_of(user_path(path))
    manifest = folder.manifest()
    kind: type[TrainedRun] = TrainedRun
    if isinstance(folder, ModelFolder):
        folder.verify()
        kind = PackagedModel
    elif not folder.finished:
        raise DataError(f"{folder.path} is not finished; give its fit-mil command again to resume it")
    settings = manifest.settings
    shares = folder.metrics()["class_shares"]
    numbers = range(1, manifest.splits + 1)
    return kind(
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
        participants=Participants(folder) if kind is TrainedRun else UnknownParticipants(manifest.splits),
        threshold=shares[manifest.classes[1]] if len(shares) == 2 else None,
    )

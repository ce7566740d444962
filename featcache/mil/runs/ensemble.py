"""The models of a cross-validation as one object, which scores and explains bags and needs no file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from featcache.mil.data.arrays import ArrayBag, array_bag, bags_by_set, in_memory
from featcache.mil.data.bags import Bags, averaged
from featcache.mil.data.positions import grid_step
from featcache.mil.explain.heatmap import PatchHeatmap
from featcache.mil.explain.scales import ScoreScale, run_scales
from featcache.mil.heads.registry import HeadSpec
from featcache.mil.runs.split_scorer import SplitScorer
from featcache.mil.sources import BagSource, FeatureSource, device_for
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.cross_validation import curve_table
from featcache.mil.training.models import SplitModel
from featcache.progress import progress_bar
from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.errors import UsageError, counted
from featcache_stats.outcomes import score_columns


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Ensemble:
    """A model for each split. A score is their mean.

    It comes from `load_model`, or is the `model_` of a fitted estimator.

    Attributes
    ----------
    predicts : str
        The outcome, as in "binary: idh = mutant".
    classes : tuple of str
        Its classes, if it has any. Of two, a score is the probability of the second.
    """

    predicts: str
    classes: tuple[str, ...]
    quantity: str  # the label or the number that is predicted, or "Risk"
    loss: str
    head: HeadSpec
    configs: Sequence[TrainingConfig]
    models: Mapping[int, SplitModel]  # by the number of the split
    spatial_order: bool = False
    device: str = "auto"

    def __repr__(self) -> str:
        models = counted(len(self.models), f"{self.head.name} model")
        return f"<{models} on {counted(sum(self.widths), 'feature')}, predicting {self.predicts}>"

    @property
    def widths(self) -> list[int]:
        """The number of features of a patch, in each feature set."""
        members = next(iter(self.models.values())).members
        by_set = {self.configs[member.candidate].feature_set: member.weights["centre"].shape[-1] for member in members}
        return [by_set[place] for place in sorted(by_set)]

    @property
    def width(self) -> int:
        """The number of features of a patch, in the first or only feature set."""
        return self.widths[0]

    @property
    def shares(self) -> pd.DataFrame:
        """The `share` in each `split`'s score of each `head` on each `feature_set`, which is counted from 0."""
        rows = []
        for model in self.models.values():
            for member in model.members:
                config = self.configs[member.candidate]
                rows.append((model.number, self.head.member(config.head).name, config.feature_set, member.share))
        table = pd.DataFrame(rows, columns=["split", "head", "feature_set", "share"])
        return table.assign(share=table["share"] / table.groupby("split")["share"].transform("sum"))

    @property
    def curves(self) -> pd.DataFrame:
        """Each split's `train_loss` and `validation_loss` after each `epoch`, and whether that one was `chosen`."""
        return curve_table(self.models.values())

    @property
    def scales(self) -> tuple[ScoreScale, ...]:
        """The colour scales of its heatmaps."""
        scores = np.concatenate([model.test_scores for model in self.models.values()])
        return run_scales(pd.DataFrame(score_columns(scores, self.classes)), self.classes)

    def predict(self, bags: Iterable[Any] | Mapping[Any, Any]) -> pd.DataFrame:
        """Score bags.

        Parameters
        ----------
        bags : list of arrays, or dict of them by name
            A (patches, features) array or tensor for each patient, or an item of a feature set's `dataset()`. For a
            model of several feature sets, a tuple of one for each set.

        Returns
        -------
        pandas.DataFrame
            A row a bag: the `score`, its `spread` across the models, and how many `models` gave it. With more than
            two classes, also `score_CLASS` for each and the `likeliest`.

        Examples
        --------
        >>> import numpy as np
        >>> import featcache
        >>> bags = np.random.default_rng(0).normal(size=(24, 10, 4))
        >>> model = featcache.MILRegressor(repeats=1).fit(bags, bags[:, :, 0].mean(1)).model_
        >>> list(model.predict(bags[:3]).columns)
        ['score', 'spread', 'models']
        """
        table = self._predict(bags_by_set(bags.values() if isinstance(bags, Mapping) else bags, self.widths))
        return table.set_axis(list(bags)) if isinstance(bags, Mapping) else table

    def explain(self, bag: Any, *, feature_set: int = 0) -> pd.DataFrame:
        """Give each patch of a bag its values.

        Parameters
        ----------
        bag : array
            (patches, features), or an item of a feature set's `dataset()`.
        feature_set : int, default 0
            Which of a model's several sets the bag is of. The values are those of that set's heads.

        Returns
        -------
        pandas.DataFrame
            A row a patch, in the bag's order: the `score` of a bag of that patch alone, and its `attention`, which
            sums to 1.

        Examples
        --------
        >>> import numpy as np
        >>> import featcache
        >>> bags = np.random.default_rng(0).normal(size=(24, 10, 4))
        >>> model = featcache.MILRegressor(repeats=1).fit(bags, bags[:, :, 0].mean(1)).model_
        >>> model.explain(bags[0]).shape
        (10, 2)
        """
        return self._explain(array_bag(bag, width=self._width_of(feature_set)), feature_set)

    def heatmap(self, bag: Any, coords: Any = None, *, feature_set: int = 0) -> PatchHeatmap:
        """Lay the values of `explain` out where their patches are.

        Parameters
        ----------
        bag : array
            (patches, features), or an item of a feature set's `dataset()`.
        coords : array, optional
            (patches, 2): x and y of each patch's top left corner, unless `bag` brings them.
        feature_set : int, default 0
            As in `explain`.

        Returns
        -------
        PatchHeatmap
            Its `to_frame()` is a table, and its `plot()` a matplotlib figure.

        Examples
        --------
        >>> import numpy as np
        >>> import featcache
        >>> bags = np.random.default_rng(0).normal(size=(24, 9, 4))
        >>> model = featcache.MILRegressor(repeats=1).fit(bags, bags[:, :, 0].mean(1)).model_
        >>> figure = model.heatmap(bags[0], coords=224 * np.argwhere(np.ones((3, 3)))).plot()
        """
        checked = array_bag(bag, width=self._width_of(feature_set), coords=coords)
        if checked.coords is None:
            raise UsageError("a heatmap needs the positions of the patches; give them as `coords`")
        values = self._explain(checked, feature_set)
        heatmap = self.lay_out(values, checked.coords, grid_step(checked.coords), self.predicts)
        return replace(heatmap, patient=self.predict([bag]).iloc[0]) if len(self.widths) == 1 else heatmap

    def lay_out(self, values: pd.DataFrame, corners: Any, side: float, title: str) -> PatchHeatmap:
        return PatchHeatmap(
            title=title,
            quantity=self.quantity,
            classes=self.classes,
            values=values,
            corners=corners,
            side=side,
            scales=self.scales,
            shows_attention="attention" in values and not self.head.averages,
        )

    def score(self, source: BagSource, splits: Sequence[Sequence[int]]) -> pd.DataFrame:
        """Score each of the source's bags by the models of its own `splits`. One with none gets no score."""
        places = _places_by_split(splits)
        means_of = cache(averaged)

        def work(number: int, sets: Sequence[Bags]) -> tuple[int, Floats]:
            return number, self._scorer(number).bag_scores(sets, places[number], means_of)

        found = {}
        with progress_bar("Predicting", total=len(places), unit="model") as bar:
            for number, scores in source.apply(work, sorted(places), self._encoder_weights):
                found[number] = scores
                bar.update()
        table = self._pooled([(places[number], found[number]) for number in sorted(found)]).reindex(range(len(splits)))
        return table.assign(models=[len(numbers) for numbers in splits])

    def patch_scores(self, source: BagSource, splits: Sequence[Sequence[int]], feature_set: int = 0) -> list[Floats]:
        """Score the patches of each of the source's bags, in the bag's order, by the models of its own `splits`.

        Every bag needs a split. The source holds one set, which has the place `feature_set` among the model's.
        """
        places = _places_by_split(splits)

        def work(number: int, sets: Sequence[Bags]) -> tuple[int, list[Floats]]:
            scores = self._scorer(number).patch_scores(sets[0], places[number], feature_set)
            return number, np.split(scores, sets[0].sizes[places[number]].cumsum()[:-1])

        by_bag: list[list[Floats]] = [[] for _ in splits]
        for number, parts in sorted(source.apply(work, sorted(places), self._encoder_weights), key=itemgetter(0)):
            for place, scores in zip(places[number], parts, strict=True):
                by_bag[place].append(scores)
        return [np.mean(scores, axis=0) for scores in by_bag]

    def patch_values(self, source: BagSource, numbers: Sequence[int], rows: Ints, feature_set: int = 0) -> pd.DataFrame:
        """Average these models' values for the source's only bag, and sort its patches by their `rows`.

        The source holds one set, which has the place `feature_set` among the model's.
        """

        def work(number: int, sets: Sequence[Bags]) -> tuple[int, tuple[Floats, Floats | None]]:
            return number, self._scorer(number).patch_values(sets[0], feature_set)

        found = dict(source.apply(work, numbers, self._encoder_weights))
        scores, attention = zip(*(found[number] for number in numbers), strict=True)
        order = rows.argsort()
        values = pd.DataFrame(score_columns(np.mean(scores, axis=0)[order], self.classes))
        return values if attention[0] is None else values.assign(attention=np.mean(attention, axis=0)[order])

    def _splits_for(self, bags: Sequence[ArrayBag]) -> list[list[int]]:
        """List the splits whose models may score each bag."""
        return [list(self.models)] * len(bags)

    def _encoder_weights(self, number: int) -> Mapping[str, Tensor]:
        return self.models[number].encoder_weights

    def _width_of(self, feature_set: int) -> int:
        if feature_set not in range(len(self.widths)):
            raise UsageError(f"`feature_set` must be from 0 to {len(self.widths) - 1}, not {feature_set!r}")
        return self.widths[feature_set]

    def _source(self, sets: Sequence[Sequence[ArrayBag]], *, only_means: bool = False) -> BagSource:
        device = device_for(self.head, self.device)
        needs = {"spatial": self.spatial_order, "with_coords": self.head.uses_coords, "only_means": only_means}
        return FeatureSource([in_memory(bags, device, **needs) for bags in sets])

    def _predict(self, sets: Sequence[Sequence[ArrayBag]]) -> pd.DataFrame:
        return self.score(self._source(sets, only_means=self.head.averages), self._splits_for(sets[0]))

    def _explain(self, bag: ArrayBag, feature_set: int) -> pd.DataFrame:
        # Only the first set's features can show that a model has learnt from a bag.
        splits = list(self.models) if feature_set else self._splits_for([bag])[0]
        return self.patch_values(self._source([[bag]]), splits, bag.order(spatial=self.spatial_order), feature_set)

    def _scorer(self, number: int) -> SplitScorer:
        return SplitScorer(self.models[number], self.head, self.configs, self.loss)

    def _pooled(self, by_model: Sequence[tuple[list[int], Floats]]) -> pd.DataFrame:
        """Average the models' scores. The spread is their standard deviation; of several classes, the likeliest's."""
        places, scores = (np.concatenate(parts) for parts in zip(*by_model, strict=True))
        by_bag = pd.DataFrame(scores).groupby(places)
        means = by_bag.mean().to_numpy()
        columns = score_columns(means.reshape(-1, *scores.shape[1:]), self.classes)
        spread = by_bag.std().to_numpy()[np.arange(len(means)), means.argmax(1)]
        return pd.DataFrame({**columns, "spread": spread}, index=np.unique(places))


def _places_by_split(splits: Sequence[Sequence[int]]) -> dict[int, list[int]]:
    """Turn each bag's splits into each split's bags."""
    places: dict[int, list[int]] = {}
    for place, numbers in enumerate(splits):
        for number in numbers:
            places.setdefault(number, []).append(place)
    return places

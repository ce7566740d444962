"""The models of a cross-validation as one object, which scores and explains bags and needs no file."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from featcache.encoders.devices import choose_devices
from featcache.mil.data.arrays import ArrayBag, array_bag, array_bags, in_memory
from featcache.mil.data.bags import Bags
from featcache.mil.data.batches import fetch, sample
from featcache.mil.data.positions import grid_step
from featcache.mil.explain.heatmap import PatchHeatmap
from featcache.mil.heads.registry import HeadSpec
from featcache.mil.heads.scaled import ScaledHead
from featcache.mil.sources import BagSource, FeatureSource
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.cross_validation import SplitModel, curve_table, scores_of, whole_bag_outputs
from featcache.mil.training.objectives import OBJECTIVES
from featcache.progress import progress_bar
from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.errors import UsageError, counted
from featcache_stats.outcomes import score_columns

log = logging.getLogger(__name__)

PATCHES_AT_ONCE = 2048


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
        return f"<{models} on {counted(self.width, 'feature')}, predicting {self.predicts}>"

    @property
    def width(self) -> int:
        """The number of features of a patch."""
        return next(iter(self.models.values())).weights["centre"].shape[-1]

    @property
    def curves(self) -> pd.DataFrame:
        """Each split's `train_loss` and `validation_loss` after each `epoch`, and whether that one was `chosen`."""
        return curve_table(self.models.values())

    def predict(self, bags: Iterable[Any] | Mapping[Any, Any]) -> pd.DataFrame:
        """Score bags.

        Parameters
        ----------
        bags : list of arrays, or dict of them by name
            A (patches, features) array or tensor for each patient, or an item of a feature set's `dataset()`.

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
        checked = array_bags(bags.values() if isinstance(bags, Mapping) else bags, width=self.width)
        table = self.score(self._source(checked, only_means=self.head.averages), self._splits_for(checked))
        return table.set_axis(list(bags)) if isinstance(bags, Mapping) else table

    def explain(self, bag: Any) -> pd.DataFrame:
        """Give each patch of a bag its values.

        Parameters
        ----------
        bag : array
            (patches, features), or an item of a feature set's `dataset()`.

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
        return self._explain(array_bag(bag, width=self.width))

    def heatmap(self, bag: Any, coords: Any = None) -> PatchHeatmap:
        """Lay the values of `explain` out where their patches are.

        Parameters
        ----------
        bag : array
            (patches, features), or an item of a feature set's `dataset()`.
        coords : array, optional
            (patches, 2): x and y of each patch's top left corner, unless `bag` brings them.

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
        checked = array_bag(bag, width=self.width, coords=coords)
        if checked.coords is None:
            raise UsageError("a heatmap needs the positions of the patches; give them as `coords`")
        return self.lay_out(self._explain(checked), checked.coords, grid_step(checked.coords), self.predicts)

    def lay_out(self, values: pd.DataFrame, corners: Any, side: float, title: str) -> PatchHeatmap:
        return PatchHeatmap(
            title=title,
            quantity=self.quantity,
            classes=self.classes,
            values=values,
            corners=corners,
            side=side,
            shows_attention="attention" in values and not self.head.averages,
        )

    def score(self, source: BagSource, splits: Sequence[Sequence[int]]) -> pd.DataFrame:
        """Score each of the source's bags by the models of its own `splits`. One with none gets no score."""
        places: dict[int, list[int]] = {}
        for place, numbers in enumerate(splits):
            for number in numbers:
                places.setdefault(number, []).append(place)

        def work(number: int, bags: Bags) -> tuple[int, Floats]:
            head = self._head(number, bags.device)
            outputs = whole_bag_outputs(head, bags, np.array([places[number]]))
            return number, scores_of(head, OBJECTIVES[self.loss], outputs)[0]

        found = {}
        with progress_bar("Predicting", total=len(places), unit="model") as bar:
            for number, scores in source.apply(work, sorted(places), self._encoder_weights):
                found[number] = scores
                bar.update()
        table = self._pooled([(places[number], found[number]) for number in sorted(found)]).reindex(range(len(splits)))
        return table.assign(models=[len(numbers) for numbers in splits])

    def patch_values(self, source: BagSource, numbers: Sequence[int], rows: Ints) -> pd.DataFrame:
        """Average these models' values for the source's only bag, and sort its patches by their `rows`."""

        def work(number: int, bags: Bags) -> tuple[int, tuple[Floats, Floats | None]]:
            return number, self._patch_values(self._head(number, bags.device), bags)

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

    def _source(self, bags: Sequence[ArrayBag], *, only_means: bool = False) -> BagSource:
        device = choose_devices(self.device)[0]
        return FeatureSource(
            in_memory(
                bags, device, spatial=self.spatial_order, with_coords=self.head.uses_coords, only_means=only_means
            )
        )

    def _explain(self, bag: ArrayBag) -> pd.DataFrame:
        source = self._source([bag])
        return self.patch_values(source, self._splits_for([bag])[0], bag.order(spatial=self.spatial_order))

    def _head(self, number: int, device: torch.device) -> ScaledHead:
        model = self.models[number]
        config = self.configs[model.candidate]
        outputs = model.weights["shift"].shape[-1]
        head = ScaledHead(
            self.head, width=self.width, outputs=outputs, hidden=config.hidden, dropout=config.dropout, seeds=[0]
        )
        head.load_state_dict(model.weights)
        return head.to(device).eval()

    @torch.no_grad()
    def _patch_values(self, head: ScaledHead, bags: Bags) -> tuple[Floats, Floats | None]:
        """Score each patch as a bag by itself, and find its attention in the whole bag."""
        (whole,) = fetch(bags, [sample(bags, np.zeros((1, 1), np.intp), None)])
        attention = head(whole.features, whole.mask, whole.coords)[1]
        outputs = []
        for features in whole.features.transpose(1, 2).split(PATCHES_AT_ONCE, dim=1):
            mask = features.new_ones(features.shape[:-1], dtype=torch.bool)
            coords = None if whole.coords is None else features.new_zeros(*mask.shape, 2)
            outputs.append(head(features, mask, coords)[0])
        scores = scores_of(head, OBJECTIVES[self.loss], torch.cat(outputs, dim=1))[0]
        return scores, None if attention is None else attention[0, 0].cpu().double().numpy()

    def _pooled(self, by_model: Sequence[tuple[list[int], Floats]]) -> pd.DataFrame:
        """Average the models' scores. The spread is their standard deviation; of several classes, the likeliest's."""
        places, scores = (np.concatenate(parts) for parts in zip(*by_model, strict=True))
        by_bag = pd.DataFrame(scores).groupby(places)
        means = by_bag.mean().to_numpy()
        columns = score_columns(means.reshape(-1, *scores.shape[1:]), self.classes)
        spread = by_bag.std().to_numpy()[np.arange(len(means)), means.argmax(1)]
        return pd.DataFrame({**columns, "spread": spread}, index=np.unique(places))

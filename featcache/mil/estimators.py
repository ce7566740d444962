"""scikit-learn estimators over bags in memory. They train as `fit-mil` does, and need no file."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from featcache.mil.data.arrays import in_memory, training_sets
from featcache.mil.explain.heatmap import PatchHeatmap
from featcache.mil.heads.own import given_head
from featcache.mil.runs.ensemble import Ensemble
from featcache.mil.sources import device_for
from featcache.mil.training.config import on_each_set
from featcache.mil.training.cross_validation import TrainingTask, fit_splits, pooled
from featcache.mil.training.parameters import SplitCounts, TrainingValues, checked_grid
from featcache.mil.training.presets import DEFAULT_OPTIONS, head_configs
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.common.options import parse
from featcache_stats.outcomes import Outcome, classes_of, numeric_of, survival_of
from featcache_stats.splits import rotated_blocks

_SHARED_SECTIONS = """Parameters
    ----------
    head : str, nn.Module or a class of one, default "auto"
        How a bag's patches are pooled: mean, max, extremes, abmil, transmil, linear, or a head of your own. auto
        combines several, by each split's validation bags.
    folds, repeats : int, default 4 and 8
        There is a model for each fold of each repeat. One fold tests it, one chooses its epoch, and the rest train it.
    epochs, patience, batch_size, patches, hidden, learning_rate, l1, l2, dropout : optional
        As in `fit_mil`. Left as None, each has the head's default.
    search : dict of lists, optional
        Values of those parameters among which each split chooses, by its own validation bags.
    seed : int, default 0
        Decides the splits and the training.
    device : str, default "auto"
        auto, cpu, cuda, cuda:N or mps.

    Attributes
    ----------
    model_ : Ensemble
        The fitted models, as `load_model` gives those of a run.
    cv_scores_ : ndarray
        Each training bag's score, from the models that did not see it.
    cv_metric_ : float
        The AUC, C-index or R² of those scores.
    n_features_in_ : int
        The features of a patch."""


class BagEstimator(BaseEstimator, ABC):
    """What the three estimators share. A bag is all the patches of one patient."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__doc__ = (cls.__doc__ or "").replace("{shared sections}", _SHARED_SECTIONS)

    def __init__(
        self,
        head: Any = DEFAULT_OPTIONS["head"],
        *,
        folds: int = DEFAULT_OPTIONS["folds"],
        repeats: int = DEFAULT_OPTIONS["repeats"],
        epochs: int | None = None,
        patience: int | None = None,
        batch_size: int | None = None,
        patches: int | None = None,
        hidden: int | None = None,
        learning_rate: float | None = None,
        l1: float | None = None,
        l2: float | None = None,
        dropout: float | None = None,
        search: dict[str, list[Any]] | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.head = head
        self.folds = folds
        self.repeats = repeats
        self.epochs = epochs
        self.patience = patience
        self.batch_size = batch_size
        self.patches = patches
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.l1 = l1
        self.l2 = l2
        self.dropout = dropout
        self.search = search
        self.seed = seed
        self.device = device

    @abstractmethod
    def _outcome(self, y: Any) -> tuple[Outcome, str]:
        """Read `y`, and name what a score is of."""

    def fit(self, X: Any, y: Any) -> Self:
        """Train a model for each split of the bags.

        Parameters
        ----------
        X : list of arrays
            A (patches, features) array or tensor for each patient. To combine feature sets, a tuple of them.
        y : array-like
            The outcome of each.

        Returns
        -------
        self
        """
        head = given_head(self.head)
        stated = self._checked(TrainingValues).stated_values()
        grid = checked_grid(self.search or {}, stated)
        counts = self._checked(SplitCounts)
        sets = training_sets(X, "X")
        configs = on_each_set(head_configs(head, stated, grid), len(sets))
        outcome, quantity = self._outcome(y)
        if len(outcome) != len(sets[0]):
            raise UsageError(f"X has {len(sets[0]):,} bags and y has {len(outcome):,} outcomes; give one for each bag")
        splits = rotated_blocks(
            outcome,
            folds=counts.folds or DEFAULT_OPTIONS["folds"],
            repeats=counts.repeats or DEFAULT_OPTIONS["repeats"],
            seed=counts.seed,
        )
        task = TrainingTask.of(head, outcome, configs, counts.seed)
        device = device_for(head, self.device)
        bags = [
            in_memory(arrays, device, spatial=False, with_coords=head.uses_coords, only_means=task.needs_only_means)
            for arrays in sets
        ]
        models = sorted(fit_splits(task, bags, dict(enumerate(splits, 1))), key=lambda model: model.number)
        self.model_ = Ensemble(
            predicts=outcome.description,
            classes=tuple(outcome.class_shares()),
            quantity=quantity,
            loss=outcome.loss,
            head=head,
            configs=configs,
            models={model.number: model for model in models},
            device=self.device,
        )
        self.cv_scores_ = pooled(models, splits, len(outcome))
        self.cv_metric_ = outcome.metric(self.cv_scores_)
        self.n_features_in_ = bags[0].width
        return self

    def explain(self, bag: Any, *, feature_set: int = 0) -> pd.DataFrame:
        """Return each patch's `score` and `attention`, for a (patches, features) array. See `Ensemble.explain`."""
        check_is_fitted(self)
        return self.model_.explain(bag, feature_set=feature_set)

    def heatmap(self, bag: Any, coords: Any = None, *, feature_set: int = 0) -> PatchHeatmap:
        """Lay those values out at the patches' (patches, 2) `coords`. See `Ensemble.heatmap`."""
        check_is_fitted(self)
        return self.model_.heatmap(bag, coords, feature_set=feature_set)

    def _checked(self, kind: Any) -> Any:
        return parse(kind, {field.name: getattr(self, field.name) for field in fields(kind)})

    def _scores(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self.model_.predict(X)


def _column(y: ArrayLike) -> NDArray[Any]:
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise UsageError(f"y has the shape {values.shape}; give one value for each bag")
    if pd.isna(values).any():
        raise DataError(f"y[{np.flatnonzero(pd.isna(values))[0]}] is missing; leave that bag out")
    return values


class MILClassifier(ClassifierMixin, BagEstimator):
    """Predict a class from a bag of patch features.

    {shared sections}
    classes_ : ndarray
        The classes, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> import numpy as np
    >>> import featcache
    >>> rng = np.random.default_rng(0)
    >>> labels = np.resize(["mutant", "wild-type"], 40)
    >>> bags = [rng.normal(label == "mutant", size=(20, 8)) for label in labels]
    >>> featcache.MILClassifier(repeats=1).fit(bags[2:], labels[2:]).predict(bags[:2]).tolist()
    ['mutant', 'wild-type']
    """

    def _outcome(self, y: Any) -> tuple[Outcome, str]:
        labels = _column(y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise DataError(f"y holds only {self.classes_[0]}; a classifier needs two classes or more")
        return classes_of(labels), str(getattr(y, "name", None) or "label")

    def predict_proba(self, X: Any) -> Floats:
        """Return the (bags, classes) probabilities for a list of (patches, features) arrays."""
        scores = self._scores(X)
        if len(self.classes_) == 2:
            return np.column_stack([1 - scores["score"], scores["score"]])
        return scores[[f"score_{name}" for name in self.model_.classes]].to_numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest class of each of a list of (patches, features) arrays."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class MILRegressor(RegressorMixin, BagEstimator):
    """Predict a number from a bag of patch features.

    {shared sections}

    Examples
    --------
    >>> import numpy as np
    >>> import featcache
    >>> rng = np.random.default_rng(0)
    >>> purity = rng.uniform(size=60)
    >>> bags = [rng.normal(3 * value, size=(20, 8)) for value in purity]
    >>> featcache.MILRegressor(repeats=1).fit(bags[20:], purity[20:]).score(bags[:20], purity[:20]) > 0.9
    True
    """

    def _outcome(self, y: Any) -> tuple[Outcome, str]:
        return numeric_of(_column(y)), str(getattr(y, "name", None) or "Value")

    def predict(self, X: Any) -> Floats:
        """Return the value of each of a list of (patches, features) arrays."""
        return self._scores(X)["score"].to_numpy()


class MILSurvival(BagEstimator):
    """Predict the risk of an event from a bag of patch features, by Cox's partial likelihood.

    `y` has a time and an event for each bag: as scikit-survival's structured array, or as two columns of a DataFrame
    or an array. The event is the column of booleans, or else of zeros and ones.

    {shared sections}

    Examples
    --------
    >>> import numpy as np
    >>> import featcache
    >>> rng = np.random.default_rng(0)
    >>> risk = rng.normal(size=80)
    >>> bags = [rng.normal(value, size=(20, 8)) for value in risk]
    >>> y = np.column_stack([rng.exponential(np.exp(-2 * risk)), rng.random(80) < 0.8])
    >>> featcache.MILSurvival(repeats=1).fit(bags[20:], y[20:]).score(bags[:20], y[:20]) > 0.7
    True
    """

    def _outcome(self, y: Any) -> tuple[Outcome, str]:
        table = pd.DataFrame(y)
        if table.shape[1] != 2:
            raise UsageError(f"y has {table.shape[1]} columns; give two, the time and the event")
        columns = [_column(column.to_numpy()) for _, column in table.items()]
        if columns[0].dtype == bool or not np.isin(columns[1], (0, 1)).all():
            columns.reverse()
        time, event = columns
        if not np.isin(event, (0, 1)).all():
            raise DataError("neither column of y holds only 0 and 1; code the event as 1 or True, and censoring as 0")
        return survival_of(time, event), "Risk"

    def predict(self, X: Any) -> Floats:
        """Return the risk of each of a list of (patches, features) arrays, in standard deviations. Higher is worse."""
        return self._scores(X)["score"].to_numpy()

    def score(self, X: Any, y: Any) -> float:
        """Return Harrell's C-index of the risks of the bags `X`, whose outcomes are `y`."""
        return self._outcome(y)[0].metric(self.predict(X))

"""What a head is trained to predict: the loss, and the way from its outputs to scores that can be pooled.

Every method takes a group of models at once: (g, n, c) outputs for (g, n) patients.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from featcache.mil.data.bags import Indices
from featcache_stats.common.arrays import Floats
from featcache_stats.outcomes import Outcome

Loss = Callable[[Tensor, Tensor], Tensor]
"""From outputs and their patients to each model's mean loss, (g,)."""

# A model that says nearly the same of everyone is stretched to this standard deviation of log odds. Otherwise its
# share of each class in training would decide the pooled ranking, and that share is low where the test set's is high.
LEAST_SPREAD = 0.4
# An AUC or a C-index has a standard error of about this over the root of the effective size.
CONCORDANCE_SPREAD = 0.25


class Objective(ABC):
    """An outcome as training sees it. Whatever it derives from the outcomes, it derives from the `train` patients."""

    outputs = 1
    separated = -np.inf  # a loss below this leaves little to learn

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome

    @abstractmethod
    def loss(self, train: Tensor, *, balanced: bool) -> Loss:
        """Return the loss of models that train on these patients. If `balanced`, each class weighs the same."""

    @abstractmethod
    def rescaling(self, train: Tensor, validation_outputs: Tensor, *, balanced: bool) -> tuple[Tensor, Tensor]:
        """Return the (g, 1, c) shift and scale that take each model's outputs to the common scale."""

    def effective_size(self, patients: Indices) -> float:
        """Return the number of observations that these patients are worth."""
        return len(patients)

    def log_likelihoods(self, losses: Floats, patients: Indices) -> Floats:
        """Turn some models' mean losses on the same patients into log-likelihoods, up to a constant."""
        return -losses * self.effective_size(patients)

    def merit(self, scores: Floats, patients: Indices) -> float:
        """Say how good these patients' scores are, in units of about one standard error and up to a constant."""
        metric = np.nan_to_num(self._outcome.take(patients).metric(scores), nan=0.5)
        return float(metric * np.sqrt(self.effective_size(patients)) / CONCORDANCE_SPREAD)

    def stretch(self, validation_scores: Floats) -> float:
        """Return the factor that puts a mean of several models' scores back on the common scale."""
        return 1.0

    @staticmethod
    def scores(rescaled: Tensor) -> Tensor:
        """Turn outputs on the common scale into a score each, or one for each of more than two classes."""
        return rescaled.squeeze(-1)


class CoxObjective(Objective):
    """Cox's partial likelihood with Efron's ties, for each event. Risks are standardised on the validation patients."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        time, event = outcome.values.T
        # In the order of this key each risk set is a prefix, and the events of one time are a run at its end.
        self._keys = torch.from_numpy(2 * np.unique(-time, return_inverse=True)[1] + event.astype(np.int64))

    def loss(self, train: Tensor, *, balanced: bool) -> Loss:
        all_keys = self._keys.to(train.device)

        def efron(outputs: Tensor, patients: Tensor) -> Tensor:
            keys, order = all_keys[patients].sort(stable=True)
            risks = outputs.squeeze(-1).gather(1, order)
            events = keys % 2
            first = torch.searchsorted(keys, keys)
            last = torch.searchsorted(keys, keys, right=True)
            prefixes = functional.pad(risks.logcumsumexp(1), (1, 0), value=-torch.inf)
            with_ties = prefixes.gather(1, last)
            without_ties = prefixes.gather(1, first)
            gone = (torch.arange(keys.shape[1], device=keys.device) - first) / (last - first)
            at_risk = with_ties + (gone * (without_ties - with_ties).expm1()).log1p()
            return ((at_risk - risks) * events).sum(1) / events.sum(1).clamp(min=1)

        return efron

    def rescaling(self, train: Tensor, validation_outputs: Tensor, *, balanced: bool) -> tuple[Tensor, Tensor]:
        spread, centre = torch.std_mean(validation_outputs, 1, correction=0, keepdim=True)
        # A model that tells its validation patients apart only by rounding error gives everyone a risk of 0.
        scale = torch.where(spread > 1e-6 * centre.abs(), 1 / spread, 0)
        return -centre * scale, scale

    def effective_size(self, patients: Indices) -> float:
        return int((self._keys[patients] % 2).sum())

    def stretch(self, validation_scores: Floats) -> float:
        spread = float(validation_scores.std())
        return 1 / spread if spread > 1e-3 else 1.0


class CrossEntropyObjective(Objective):
    """Cross-entropy. The class weights are taken out of the logits again, so that probabilities mean what they say."""

    separated = 0.25

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.labels = torch.tensor(outcome.values, dtype=torch.int64)
        self.outputs = len(outcome.counts())

    def _weights(self, train: Tensor, balanced: bool) -> Tensor:
        counts = functional.one_hot(self.labels.to(train.device)[train], self.outputs).sum(1).clamp(min=1)
        return train.shape[1] / (self.outputs * counts) if balanced else torch.ones_like(counts, dtype=torch.float32)

    def loss(self, train: Tensor, *, balanced: bool) -> Loss:
        all_labels = self.labels.to(train.device)
        weights = self._weights(train, balanced)

        def cross_entropy(outputs: Tensor, patients: Tensor) -> Tensor:
            labels = all_labels[patients]
            return (functional.cross_entropy(outputs.mT, labels, reduction="none") * weights.gather(1, labels)).mean(1)

        return cross_entropy

    def rescaling(self, train: Tensor, validation_outputs: Tensor, *, balanced: bool) -> tuple[Tensor, Tensor]:
        logits = validation_outputs - validation_outputs.mean(-1, keepdim=True)
        variance, centre = torch.var_mean(logits, 1, correction=0, keepdim=True)
        spread = (2 * variance.sum(-1, keepdim=True) / (self.outputs - 1)).sqrt()  # of the log odds of two classes
        scale = torch.where(spread > 1e-6, LEAST_SPREAD / spread, 1).clamp(min=1).expand_as(centre)
        return centre * (1 - scale) - self._weights(train, balanced).log().unsqueeze(1), scale

    def effective_size(self, patients: Indices) -> float:
        """With classes weighing the same, patients count by Kish's effective sample size."""
        counts = np.unique(self.labels[patients].numpy(), return_counts=True)[1]
        return len(counts) ** 2 / float(np.sum(1 / counts))

    @staticmethod
    def scores(rescaled: Tensor) -> Tensor:
        probabilities = rescaled.softmax(-1)
        return probabilities[..., 1] if rescaled.shape[-1] == 2 else probabilities


class SquaredErrorObjective(Objective):
    """Squared error, in units of the training patients' standard deviation. Scores are in the outcome's own units."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self._values = torch.tensor(outcome.values, dtype=torch.float32)

    def _centre_and_spread(self, train: Tensor) -> tuple[Tensor, Tensor]:
        spread, centre = torch.std_mean(self._values.to(train.device)[train], 1, correction=0, keepdim=True)
        return centre, torch.where(spread > 0, spread, 1)

    def loss(self, train: Tensor, *, balanced: bool) -> Loss:
        values = self._values.to(train.device)
        centre, spread = self._centre_and_spread(train)
        return lambda outputs, patients: (outputs.squeeze(-1) - (values[patients] - centre) / spread).square().mean(1)

    def rescaling(self, train: Tensor, validation_outputs: Tensor, *, balanced: bool) -> tuple[Tensor, Tensor]:
        centre, spread = self._centre_and_spread(train)
        return centre.unsqueeze(1), spread.unsqueeze(1)

    def log_likelihoods(self, losses: Floats, patients: Indices) -> Floats:
        return -len(patients) / 2 * np.log(losses + 1e-12)

    def merit(self, scores: Floats, patients: Indices) -> float:
        error = np.mean((scores - self._outcome.values[patients]) ** 2)
        return float(-np.log(max(error, np.finfo(float).tiny)) * np.sqrt(len(patients) / 2))


OBJECTIVES: dict[str, type[Objective]] = {
    "cox": CoxObjective,
    "cross_entropy": CrossEntropyObjective,
    "squared_error": SquaredErrorObjective,
}
"""By the name of an outcome's loss."""

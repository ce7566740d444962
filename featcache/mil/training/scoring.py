"""Applying trained models to whole bags, and putting their outputs on the scale that all models share."""

import numpy as np
import torch
from torch import Tensor

from featcache.mil.data.bags import Bags, Indices
from featcache.mil.data.batches import in_turn
from featcache.mil.heads.grouped import GroupedHead
from featcache.mil.heads.scaled import ScaledHead
from featcache.mil.training.config import TrainingConfig
from featcache.mil.training.loop import outputs_for
from featcache.mil.training.objectives import Objective
from featcache_stats.common.arrays import Floats

LARGE_BAG_VALUES = 2**19  # from this size, a bag is scored where it lies and not copied into a batch


@torch.no_grad()
def whole_bag_outputs(head: ScaledHead, bags: Bags, patients: Indices) -> Tensor:
    """Apply each model to every patch of its (g, n) patients."""
    by_size = np.argsort(bags.sizes[patients], axis=1, kind="stable")  # for less padding
    tight = not head.spec.averages and bags.encoder is None and bags.device.type == "cpu"
    ordered = np.take_along_axis(patients, by_size, 1)
    direct = tight and len(patients) == 1 and isinstance(head.network, GroupedHead) and head.network.takes_float16
    batched = int(np.sum(bags.sizes[ordered].max(0) * bags.width < (LARGE_BAG_VALUES if direct else np.inf)))
    outputs = outputs_for(head, bags, in_turn(bags, ordered[:, :batched], None, tight=tight) if batched else ())
    for patient in ordered[0, batched:]:
        features = bags.as_stored(patient)[None, None]
        outputs = torch.cat([outputs, head(features, torch.ones(features.shape[:-1], dtype=torch.bool))[0]], 1)
    return outputs.take_along_dim(torch.from_numpy(by_size.argsort(1)).to(outputs.device).unsqueeze(-1), 1)


def scores_of(head: ScaledHead, objective: type[Objective] | Objective, outputs: Tensor) -> Floats:
    """Turn a head's (g, n, c) outputs into scores."""
    return objective.scores(head.on_common_scale(outputs)).numpy()


def rescale(
    head: ScaledHead, objective: Objective, bags: Bags, config: TrainingConfig, patients: Indices, validation: Indices
) -> Floats:
    """Put the trained models on the common scale, and return the validation patients' scores on it."""
    outputs = whole_bag_outputs(head, bags, validation)
    drift = torch.zeros_like(head.shift)
    if head.spec.drifts:
        sampled = outputs_for(head, bags, in_turn(bags, validation, config.patches))
        drift = (outputs - sampled).mean(1, keepdim=True)
    trained_on = torch.tensor(patients, device=bags.device)
    shift, head.scale = objective.rescaling(trained_on, outputs - drift, balanced=config.balanced)
    head.shift = shift - drift * head.scale
    return scores_of(head, objective, outputs)

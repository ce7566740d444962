"""The wrapper around every head, which owns the scaling of its features and the calibration of its outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from featcache.mil.heads.grouped import GroupedHead, GroupRNG, Standardisation
from featcache.mil.heads.plain import call_plain
from featcache.mil.heads.registry import HeadSpec
from featcache_stats.common.errors import UsageError


def trains_in_groups(spec: HeadSpec) -> bool:
    """Say whether the head offers the fast path."""
    network = spec.network_class()
    return isinstance(network, type) and issubclass(network, GroupedHead)


class ScaledHead(nn.Module):
    """A model for each seed, of which a plain head takes only one. Shapes are named as in `heads.grouped`."""

    centre: Tensor  # (g, 1, d)
    factor: Tensor  # (g, d, 1)
    inverse_temperature: Tensor  # (g, 1, 1): a factor on the outputs, which calibrates them on the validation patients
    shift: Tensor  # (g, 1, c), like `scale`: they take each model's outputs to the scale that all models share
    scale: Tensor

    def __init__(
        self, spec: HeadSpec, *, width: int, outputs: int, hidden: int, dropout: float, seeds: Sequence[int]
    ) -> None:
        super().__init__()
        self.spec = spec
        streams = {"rng": GroupRNG(seeds)} if trains_in_groups(spec) else {}
        self.network: nn.Module = spec.network_class()(
            width=width, outputs=outputs, hidden=hidden, dropout=dropout, **streams
        )
        self.register_buffer("centre", torch.zeros(len(seeds), 1, width))
        self.register_buffer("factor", torch.ones(len(seeds), width, 1))
        self.register_buffer("inverse_temperature", torch.ones(len(seeds), 1, 1))
        self.register_buffer("shift", torch.zeros(len(seeds), 1, outputs))
        self.register_buffer("scale", torch.ones(len(seeds), 1, outputs))
        if not streams:
            self._try_plain(width)

    def forward(self, features: Tensor, mask: Tensor, coords: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Take (g, b, k, d) features to (g, b, c) outputs, calibrated unless training, and any (g, b, k) attention."""
        standardisation = Standardisation(self.centre, self.factor)
        attention: Tensor | None
        if isinstance(self.network, GroupedHead):
            outputs, attention = self.network.forward_group(features, mask, coords, standardisation)
        else:
            outputs, attention = self._plain(standardisation.apply(features) * mask.unsqueeze(-1), mask, coords)
        return (outputs if self.training else outputs * self.inverse_temperature), attention

    def _plain(self, features: Tensor, mask: Tensor, coords: Tensor | None) -> tuple[Tensor, Tensor | None]:
        outputs, attention = call_plain(
            self.network, self.spec.name, self.shift.shape[-1], features[0], mask[0],
            None if coords is None else coords[0],
        )  # fmt: skip
        return outputs[None], None if attention is None else attention[None]

    @torch.no_grad()
    def _try_plain(self, width: int) -> None:
        """Call a plain head once, which finds its faults early and gives lazy layers their sizes."""
        if not isinstance(self.network, nn.Module):
            raise UsageError(f'head "{self.spec.name}" must be an nn.Module, not {type(self.network).__name__}')
        mask = torch.ones(1, 2, 16, dtype=torch.bool)
        self.network.cpu().eval()
        try:
            self._plain(torch.ones(*mask.shape, width), mask, torch.zeros(*mask.shape, 2))
        except (RuntimeError, TypeError, NotImplementedError) as error:
            raise UsageError(f'head "{self.spec.name}" fails on bags of {width} features a patch: {error}') from error
        self.network.train()

    def on_common_scale(self, outputs: Tensor) -> Tensor:
        """Rescale (g, n, c) outputs, on the CPU and in double precision so that no probability rounds to 1."""
        return outputs.cpu().double() * self.scale.cpu() + self.shift.cpu()

    def weights_of(self, model: int) -> dict[str, Tensor]:
        """Copy the state of one model, as that of a group of one."""
        part = slice(model, model + 1) if isinstance(self.network, GroupedHead) else ...
        return {name: value[part].cpu().clone() for name, value in self.state_dict().items()}

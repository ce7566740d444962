"""Dividing a network into the part that stays as it is and the part that trains."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, fx, nn

from featcache.encoders.networks import Network
from featcache.encoders.optimize.graphs import trace
from featcache_stats.common.errors import DataError

# A part with more than this share of a network's weights, such as a transformer's list of blocks, is many stages.
_CONTAINER_SHARE = 0.85


class TunedPart(nn.Module):
    """The layers that train, and any after them. `trained` holds the former by their names in the whole network.

    Dropout stays off, so that a seed decides everything. Batch norm learns new statistics only if `adapts`.
    """

    adapts = False

    def __init__(self, layers: nn.Module, trained: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.layers = layers
        self.trained = dict(trained)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs)

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        for part in self.trained.values():
            for layer in part.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.train(mode and self.adapts)
        return self

    def weights(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": value for name, part in self.trained.items() for key, value in part.state_dict().items()
        }

    def load_weights(self, saved: Mapping[str, Tensor]) -> None:
        ours = self.weights()
        if {key: value.shape for key, value in saved.items()} != {key: value.shape for key, value in ours.items()}:
            raise DataError("the run's tuned weights do not fit its encoder; restore the run's folder or fit it again")
        for key, value in ours.items():
            value.copy_(saved[key])


def divide(network: Network, stages: int | None, sample: Tensor) -> tuple[nn.Module | None, TunedPart]:
    """Make the last `stages` stages trainable, or all if None, and return the frozen part and the tuned one.

    The frozen part is None if there is none, or if the network cannot be cut; the tuned part then takes pixels.
    """
    parts = _parts(network)
    # A stage is a part with a convolution or a linear layer, and the normalisations that follow it.
    starts = [
        index for index, part in enumerate(parts.values()) if any(weight.ndim > 1 for weight in part.parameters())
    ]
    if stages is None or stages >= len(starts):
        return None, TunedPart(network.requires_grad_(), {"backbone": network.backbone})
    trained = {name: part.requires_grad_() for name, part in list(parts.items())[starts[-stages] :]}
    halves = _cut(network, parts, trained)
    with torch.no_grad():
        if halves is None or not torch.allclose(halves[1](halves[0](sample)), network(sample), atol=1e-4):
            return None, TunedPart(network, trained)
    return halves[0], TunedPart(halves[1], trained)


def _parts(network: Network) -> dict[str, nn.Module]:
    """The network's top-level parts that have weights, in order, with containers opened."""

    def size(part: nn.Module) -> int:
        return sum(weight.numel() for weight in part.parameters())

    def opened(name: str, part: nn.Module) -> dict[str, nn.Module]:
        children = {f"{name}.{key}": child for key, child in part.named_children() if size(child)}
        if not children or size(part) <= _CONTAINER_SHARE * size(network):
            return {name: part}
        return {key: layer for pair in children.items() for key, layer in opened(*pair).items()}

    return opened("backbone", network.backbone)


def _cut(
    network: Network, parts: Mapping[str, nn.Module], trained: Mapping[str, nn.Module]
) -> tuple[nn.Module, nn.Module] | None:
    """Cut the network's graph where one tensor passes from what is frozen to what depends on trained weights."""
    graph = trace(network, leaves=lambda layer: layer in parts.values())
    if graph is None:
        return None
    after: set[fx.Node] = set()
    for node in graph.graph.nodes:
        if node.target in trained or not after.isdisjoint(node.all_input_nodes):
            after.add(node)
    crossing = list({source for node in after for source in node.all_input_nodes} - after)
    if len(crossing) != 1 or crossing[0].op == "placeholder":
        return None
    frozen = fx.Graph()
    tuned = fx.Graph()
    early: dict[fx.Node, fx.Node] = {}
    late = {crossing[0]: tuned.placeholder("inputs")}
    for node in graph.graph.nodes:
        half, copies = (tuned, late) if node in after else (frozen, early)
        copies[node] = half.node_copy(node, copies.__getitem__)
    frozen.output(early[crossing[0]])
    return fx.GraphModule(graph, frozen), fx.GraphModule(graph, tuned)

"""Rewriting a network's convolutions to run faster on a CPU, still in float32.

Batch norm is folded into the weights, and 3×3 layers of stride 1 become Winograd convolutions that take in the residual
and the ReLU after them.
"""

import operator
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp
from torch.nn.utils import fuse_conv_bn_eval

from featcache.encoders.optimize.graphs import trace

_FEWEST_CHANNELS = 32  # below this Winograd's transforms cost more than its products save
_TOLERANCE = 1e-3  # relative to each feature vector's length; a cosine of 0.9999 allows 1.4e-2


class DirectConv(nn.Module):
    """relu(conv(images) + residual), for layers that Winograd does not fit."""

    def __init__(self, conv: nn.Conv2d, *, relu: bool) -> None:
        super().__init__()
        self.conv, self.relu = conv, relu

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        total = self.conv(images) if residual is None else self.conv(images).add_(residual)
        return total.relu_() if self.relu else total


class WinogradConv(nn.Module):
    """relu(conv(images) + residual), for a 3×3 layer of stride 1."""

    def __init__(self, conv: nn.Conv2d, *, relu: bool) -> None:
        from featcache.encoders.optimize.winograd import transform_filters  # Numba is slow to import

        super().__init__()
        self.filters = transform_filters(conv.weight.detach().numpy())
        self.bias = (torch.zeros(conv.out_channels) if conv.bias is None else conv.bias).detach().numpy()
        self.padding = int(conv.padding[0])
        self.floor = np.float32(0 if relu else -np.inf)

    @staticmethod
    def fits(conv: nn.Conv2d) -> bool:
        plain = (conv.kernel_size, conv.stride, conv.dilation, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)
        wide = min(conv.in_channels, conv.out_channels) >= _FEWEST_CHANNELS
        return plain and wide and conv.padding in ((0, 0), (1, 1)) and conv.padding_mode == "zeros"

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        from featcache.encoders.optimize.winograd import convolve

        height, width = (side + 2 * self.padding - 2 for side in images.shape[2:])
        out = torch.empty(len(images), height, width, len(self.bias))
        added = out[:0].numpy() if residual is None else _as_array(residual)
        convolve(_as_array(images), self.filters, self.padding, self.bias, added, self.floor, out.numpy())
        return out.permute(0, 3, 1, 2)


class PooledConv(nn.Module):
    """A layer and the pooling after it, an image at a time, so that the large map between them stays in cache."""

    def __init__(self, conv: nn.Module, pool: nn.Module) -> None:
        super().__init__()
        self.conv, self.pool = conv, pool

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self.pool(self.conv(image)) for image in images.split(1)])


def _as_array(images: Tensor) -> Any:
    return images.permute(0, 2, 3, 1).contiguous().numpy()


def accelerate(network: nn.Module, sample: Tensor) -> nn.Module:
    """Return the fused form of `network` if it agrees with it on `sample` and is faster, and otherwise `network`."""
    fused = fuse(network, sample)
    if fused is None:
        return network
    with torch.inference_mode():
        expected = network(sample)
        if not ((fused(sample) - expected).norm(dim=1) <= _TOLERANCE * expected.norm(dim=1)).all():
            return network
        return min(network, fused, key=lambda each: _seconds(each, sample))


def _seconds(network: nn.Module, sample: Tensor) -> float:
    start = time.thread_time()
    network(sample)
    return time.thread_time() - start


def fuse(network: nn.Module, sample: Tensor) -> fx.GraphModule | None:
    """Rewrite the convolutions of a network in evaluation mode, or return None if there are none to gain from."""
    convolutions = sum(type(layer) is nn.Conv2d for layer in network.modules())
    if convolutions < 2:
        return None
    graph = trace(network, leaves=lambda layer: isinstance(layer, nn.BatchNorm2d))
    if graph is None:
        return None
    for node in list(graph.graph.nodes):
        if type(_layer(graph, node)) in (nn.Identity, nn.Dropout) and node.args:
            node.replace_all_uses_with(node.args[0])
            graph.graph.erase_node(node)
    with torch.no_grad():
        ShapeProp(graph).propagate(sample[:1])
        for node in list(graph.graph.nodes):
            conv = _layer(graph, node)
            if type(conv) is nn.Conv2d:
                _fuse_chain(graph, node, conv)
    graph.delete_all_unused_submodules()
    graph.recompile()
    return graph


def _fuse_chain(graph: fx.GraphModule, first: fx.Node, conv: nn.Conv2d) -> None:
    """Replace a convolution, and as much of batch norm, sum, ReLU and pooling as follows it, by one module."""
    chain, inputs, relu, pool = [first], first.all_input_nodes, False, None

    def following() -> Any:
        return next(iter(chain[-1].users)) if len(chain[-1].users) == 1 else first

    norm = _layer(graph, following())
    # timm's batch norms carry their activation.
    activation = type(getattr(norm, "act", nn.Identity()))
    if isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats and activation in (nn.Identity, nn.ReLU):
        conv, relu = fuse_conv_bn_eval(conv, norm), activation is nn.ReLU
        chain.append(following())
    if not relu and following().target is operator.add:
        terms = following().all_input_nodes
        if len(terms) == 2 and _shape(terms[0]) == _shape(terms[1]):
            inputs += [term for term in terms if term is not chain[-1]]
            chain.append(following())
    if type(_layer(graph, following())) is nn.ReLU:
        relu = True
        chain.append(following())
    if type(_layer(graph, following())) is nn.MaxPool2d and len(inputs) == 1:
        pool = _layer(graph, following())
        chain.append(following())

    fused: nn.Module = (WinogradConv if WinogradConv.fits(conv) else DirectConv)(conv, relu=relu)
    graph.add_submodule(f"fused_{first.name}", PooledConv(fused, pool) if pool else fused)
    with graph.graph.inserting_after(chain[-1]):
        replacement = graph.graph.call_module(f"fused_{first.name}", tuple(inputs))
    chain[-1].replace_all_uses_with(replacement, propagate_meta=True)
    for node in reversed(chain):
        graph.graph.erase_node(node)


def _layer(graph: fx.GraphModule, node: fx.Node) -> Any:
    return graph.get_submodule(str(node.target)) if node.op == "call_module" else None


def _shape(node: fx.Node) -> Any:
    return getattr(node.meta.get("tensor_meta"), "shape", None)

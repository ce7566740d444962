"""Rewriting a network's convolutions to run faster on a CPU.

Batch norm is folded into the weights, and each layer takes in the residual and the ReLU after it. 3×3 layers of
stride 1 become Winograd convolutions in float32, and the others go to oneDNN.
"""

import copy
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp
from torch.nn.utils import fuse_conv_bn_eval

from featcache.encoders.optimize import cpu
from featcache.encoders.optimize.anatomy import is_altered
from featcache.encoders.optimize.graphs import trace
from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    from featcache.encoders.optimize import winograd
else:
    winograd = deferred("featcache.encoders.optimize.winograd")

_FEWEST_CHANNELS = 32  # below this Winograd's transforms cost more than its products save


class DirectConv(nn.Module):
    """relu(conv(images) + residual), through torch, where neither of the others fits."""

    def __init__(self, conv: nn.Conv2d, *, relu: bool) -> None:
        super().__init__()
        self.conv = conv
        self.relu = relu

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        images = images.to(self.conv.weight.dtype)
        total = self.conv(images) if residual is None else self.conv(images).add_(residual)
        return total.relu_() if self.relu else total


class OneDnnConv(nn.Module):
    """relu(conv(images) + residual) in one pass, on weights that are packed once for images of this `shape`."""

    def __init__(self, conv: nn.Conv2d, shape: Sequence[int], *, relu: bool) -> None:
        super().__init__()
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        weight = conv.weight.detach().contiguous(memory_format=torch.channels_last)
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, shape)
        self.bias = conv.bias
        self.relu = relu

    @staticmethod
    def fits(conv: nn.Conv2d) -> bool:
        supported = cpu.has_onednn() if conv.weight.dtype == torch.float32 else cpu.has_bfloat16()
        return supported and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise
        images = images.to(self.weight.dtype).contiguous(memory_format=torch.channels_last)
        if residual is None:
            return convolve(images, self.weight, self.bias, *self.geometry, "relu" if self.relu else "none", [], "")
        activation = "relu" if self.relu else None
        return convolve.binary(
            images, residual, self.weight, self.bias, *self.geometry, "add", None, activation, [], ""
        )


class WinogradConv(nn.Module):
    """relu(conv(images) + residual), for a 3×3 layer of stride 1."""

    def __init__(self, conv: nn.Conv2d, *, relu: bool) -> None:
        super().__init__()
        self.filters = winograd.transform_filters(conv.weight.detach().numpy())
        self.bias = (torch.zeros(conv.out_channels) if conv.bias is None else conv.bias).detach().numpy()
        self.padding = int(conv.padding[0])
        self.floor = np.float32(0 if relu else -np.inf)

    @staticmethod
    def fits(conv: nn.Conv2d) -> bool:
        plain = (conv.kernel_size, conv.stride, conv.dilation, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)
        wide = min(conv.in_channels, conv.out_channels) >= _FEWEST_CHANNELS
        return plain and wide and conv.padding in ((0, 0), (1, 1)) and conv.padding_mode == "zeros"

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        height, width = (side + 2 * self.padding - 2 for side in images.shape[2:])
        out = torch.empty(len(images), height, width, len(self.bias))
        added = out[:0].numpy() if residual is None else _as_array(residual)
        winograd.convolve(_as_array(images), self.filters, self.padding, self.bias, added, self.floor, out.numpy())
        return out.permute(0, 3, 1, 2)


class PooledConv(nn.Module):
    """A layer and the pooling after it, an image at a time, so that the large map between them stays in cache."""

    def __init__(self, conv: nn.Module, pool: nn.Module) -> None:
        super().__init__()
        self.conv = conv
        self.pool = pool

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self.pool(self.conv(image)) for image in images.split(1)])


def _as_array(images: Tensor) -> Any:
    return images.permute(0, 2, 3, 1).contiguous().numpy()


def fuse_convolutions(network: nn.Module, sample: Tensor, dtype: torch.dtype = torch.float32) -> fx.GraphModule | None:
    """Rewrite the convolutions of a network in evaluation mode, or return None if there are none to gain from."""
    convolutions = sum(type(layer) is nn.Conv2d for layer in network.modules())
    # A hook on a layer would be lost with the layer.
    if convolutions < 2 or any(map(is_altered, network.modules())):
        return None
    graph = trace(network, leaves=lambda layer: isinstance(layer, nn.BatchNorm2d))
    if graph is None:
        return None
    for node in list(graph.graph.nodes):
        if type(_layer(graph, node)) in (nn.Identity, nn.Dropout) and node.args:
            node.replace_all_uses_with(node.args[0])
            graph.graph.erase_node(node)
    with torch.no_grad():
        # With one image, a term that is broadcast over the batch would have the shape of a residual.
        ShapeProp(graph).propagate(torch.cat([sample[:1], sample[:1]]))
        for node in list(graph.graph.nodes):
            conv = _layer(graph, node)
            if type(conv) is nn.Conv2d:
                _fuse_chain(graph, node, conv, dtype)
    graph.delete_all_unused_submodules()
    graph.recompile()
    return graph


def _fuse_chain(graph: fx.GraphModule, first: fx.Node, conv: nn.Conv2d, dtype: torch.dtype) -> None:
    """Replace a convolution, and as much of batch norm, sum, ReLU and pooling as follows it, by one module."""
    chain = [first]
    inputs = first.all_input_nodes
    relu = False
    pool = None

    def following() -> Any:
        return next(iter(chain[-1].users)) if len(chain[-1].users) == 1 else first

    norm = _layer(graph, following())
    # timm's batch norms carry their activation.
    activation = type(getattr(norm, "act", nn.Identity()))
    if isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats and activation in (nn.Identity, nn.ReLU):
        conv = fuse_conv_bn_eval(conv, norm)
        relu = activation is nn.ReLU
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

    fused = _fastest_conv(conv, (1, *_shape(inputs[0])[1:]), dtype, relu=relu)
    graph.add_submodule(f"fused_{first.name}", PooledConv(fused, pool) if pool else fused)
    with graph.graph.inserting_after(chain[-1]):
        replacement = graph.graph.call_module(f"fused_{first.name}", tuple(inputs))
    chain[-1].replace_all_uses_with(replacement, propagate_meta=True)
    for node in reversed(chain):
        graph.graph.erase_node(node)


def _fastest_conv(conv: nn.Conv2d, shape: Sequence[int], dtype: torch.dtype, *, relu: bool) -> nn.Module:
    if dtype != torch.float32:
        conv = copy.deepcopy(conv).to(dtype)
    elif WinogradConv.fits(conv):
        return WinogradConv(conv, relu=relu)
    return OneDnnConv(conv, shape, relu=relu) if OneDnnConv.fits(conv) else DirectConv(conv, relu=relu)


def _layer(graph: fx.GraphModule, node: fx.Node) -> Any:
    return graph.get_submodule(str(node.target)) if node.op == "call_module" else None


def _shape(node: fx.Node) -> Any:
    return getattr(node.meta.get("tensor_meta"), "shape", None)

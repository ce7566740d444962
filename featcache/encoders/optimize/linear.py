"""Linear layers for inference, each through the library that is fastest on its device."""

import torch
from torch import Tensor, nn

from featcache.encoders.optimize import cpu
from featcache.encoders.optimize.anatomy import Affine

# oneDNN lays weights out for about this many rows at a time.
_USUAL_ROWS = 1024


class TorchLinear(nn.Module):
    """torch's own product, and then GELU if asked for."""

    def __init__(self, affine: Affine, dtype: torch.dtype, *, gelu: bool) -> None:
        super().__init__()
        self.weight = affine.weight.to(dtype)
        self.bias = affine.bias.to(dtype)
        self.gelu = gelu

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.weight.dtype)
        if self.gelu and rows.is_cuda and rows.dtype == torch.float16:
            # cuBLAS applies GELU as it writes, in the tanh form, which is within 0.0005 of the exact.
            return torch._addmm_activation(self.bias, rows, self.weight.T, use_gelu=True)
        product = torch.addmm(self.bias, rows, self.weight.T)
        if not self.gelu:
            return product
        return torch.ops.aten.gelu_(product) if rows.is_cpu else nn.functional.gelu(product)


class OneDnnLinear(nn.Module):
    """oneDNN's product, on weights that are packed once, with GELU applied as it writes."""

    def __init__(self, affine: Affine, dtype: torch.dtype, *, gelu: bool) -> None:
        super().__init__()
        self.dtype = dtype
        self.weight = torch.ops.mkldnn._reorder_linear_weight(affine.weight.to(dtype), _USUAL_ROWS)
        self.bias = affine.bias.to(dtype)
        self.activation = "gelu" if gelu else "none"

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.dtype).contiguous()
        return torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, self.activation, [], "none")


def fastest_linear(affine: Affine, dtype: torch.dtype, *, gelu: bool = False) -> nn.Module:
    """A layer from (n, inputs) rows of any floating type to (n, outputs) rows of `dtype`."""
    suits_onednn = {torch.float32: cpu.mkl_is_slow, torch.bfloat16: cpu.has_bfloat16}.get(dtype)
    if affine.weight.is_cpu and suits_onednn and suits_onednn():
        return OneDnnLinear(affine, dtype, gelu=gelu)
    return TorchLinear(affine, dtype, gelu=gelu)

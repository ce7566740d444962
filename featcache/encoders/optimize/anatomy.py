"""Reading a vision transformer of timm's or transformers' into parts that belong to neither library.

A model is read only if every layer is known. An adapter or a hook would be lost, and need not show in a trial.
"""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from featcache.encoders.loaders.transformers_backbone import size_keywords


@dataclass(frozen=True)
class Affine:
    """inputs @ weight.T + bias."""

    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class BlockParts:
    """A pre-norm block, with its layer scales folded in. If `gated`, `expand` gives the gate and then the value."""

    heads: int
    attention_norm: nn.LayerNorm
    qkv: Affine
    mix: Affine
    mlp_norm: nn.LayerNorm
    expand: Affine
    activation: nn.Module
    gated: bool
    contract: Affine


@dataclass(frozen=True)
class TransformerParts:
    """A whole model.

    Attributes
    ----------
    offsets
        (tokens, width): the embedding of an image of zeros, which holds prefix tokens, positions and the bias.
    blocks
        A function for each block, so that only one block's weights are copied at a time.
    head
        From the tokens after `last_norm` to the model's own output.
    """

    projection: nn.Conv2d
    offsets: Tensor
    first_norm: nn.Module
    blocks: list[Callable[[], BlockParts]]
    last_norm: nn.Module
    head: nn.Module
    head_reads_class_token_only: bool


def read_transformer(model: nn.Module, side: int) -> TransformerParts | None:
    """Return the parts of `model` for images of `side` pixels, or None if it is no plain vision transformer."""
    reader = _READERS.get(kind_of(model))
    if reader is None or any(map(is_altered, model.modules())):
        return None
    return reader(model, torch.zeros(1, 3, side, side, device=next(model.parameters()).device))


def kind_of(module: nn.Module) -> str:
    """A module's library and class, which tells timm's layers without importing timm."""
    return f"{type(module).__module__.partition('.')[0]}.{type(module).__name__}"


def is_altered(layer: nn.Module) -> bool:
    """Whether the layer has a hook, or a method that was replaced on it alone."""
    replaced_method = any(callable(getattr(type(layer), name, None)) for name in vars(layer))
    return bool(layer._forward_hooks or layer._forward_pre_hooks) or replaced_method


def _affine(*linears: Any, scale: Tensor | None = None) -> Affine:
    """The layers side by side, times a layer scale."""
    weight = torch.cat([linear.weight for linear in linears])
    bias = torch.cat(
        [linear.weight.new_zeros(len(linear.weight)) if linear.bias is None else linear.bias for linear in linears]
    )
    return Affine(weight, bias) if scale is None else Affine(weight * scale[:, None], bias * scale)


# What the layers of these names must be.
_TIMM_LAYERS = {
    "patch_embed": ["timm.PatchEmbed"],
    "patch_embed.proj": ["torch.Conv2d"],
    "blocks": ["torch.Sequential"],
    r"blocks.\d+": ["timm.Block"],
    r"blocks.\d+.attn": ["timm.Attention"],
    r"blocks.\d+.mlp": ["timm.Mlp", "timm.GluMlp", "timm.SwiGLU"],
    r"blocks.\d+.norm[12]": ["timm.LayerNorm", "torch.LayerNorm"],
    r"blocks.\d+.(attn.qkv|attn.proj|mlp.fc[12]|mlp.fc1_[gx])": ["torch.Linear"],
    r"blocks.\d+.ls[12]": ["timm.LayerScale", "torch.Identity"],
    r"patch_embed.norm|blocks.\d+.(attn.([qk]_)?norm|attn.gate|mlp.norm)": ["torch.Identity"],
    r"pos_drop|patch_drop|blocks.\d+.(drop_path[12]|attn.(attn|proj)_drop|mlp.drop[12])": [
        "torch.Identity", "torch.Dropout", "timm.DropPath", "timm.PatchDropout",
    ],
}  # fmt: skip


class _TimmHead(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = copy.copy(model)
        self.model._modules = {name: layer for name, layer in model._modules.items() if name != "blocks"}

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model.forward_head(tokens)


def _read_timm(model: Any, blank: Tensor) -> TransformerParts | None:
    for name, layer in model.named_modules():
        if any(re.fullmatch(place, name) and kind_of(layer) not in kinds for place, kinds in _TIMM_LAYERS.items()):
            return None
    return TransformerParts(
        projection=model.patch_embed.proj,
        offsets=model._pos_embed(model.patch_embed(blank))[0],
        first_norm=model.norm_pre,
        blocks=[partial(_timm_block, block) for block in model.blocks],
        last_norm=model.norm,
        head=_TimmHead(model),
        head_reads_class_token_only=model.global_pool == "token" and model.attn_pool is None,
    )


def _timm_block(block: Any) -> BlockParts:
    mlp = block.mlp
    expand = _affine(mlp.fc1_g, mlp.fc1_x) if kind_of(mlp) == "timm.SwiGLU" else _affine(mlp.fc1)
    if getattr(mlp, "gate_last", False):
        half = len(expand.bias) // 2
        expand = Affine(expand.weight.roll(half, 0), expand.bias.roll(half, 0))
    return BlockParts(
        heads=block.attn.num_heads,
        attention_norm=block.norm1,
        qkv=_affine(block.attn.qkv),
        mix=_affine(block.attn.proj, scale=getattr(block.ls1, "gamma", None)),
        mlp_norm=block.norm2,
        expand=expand,
        activation=mlp.act,
        gated=kind_of(mlp) != "timm.Mlp",
        contract=_affine(mlp.fc2, scale=getattr(block.ls2, "gamma", None)),
    )


# The names that the layers of a block have had in transformers' versions and models.
_TRANSFORMERS_LAYERS = {
    "query": r".*\.(query|q_proj)",
    "key": r".*\.(key|k_proj)",
    "value": r".*\.(value|v_proj)",
    "mix": r"attention\.output\.dense|.*\.(o_proj|out_proj)",
    "expand": r"intermediate\.dense|mlp\.(fc1|weights_in|gate_proj|up_proj)",
    "contract": r"output\.dense|mlp\.(fc2|weights_out|down_proj)",
    "attention_norm": r"norm1|layernorm_before|layer_norm1",
    "mlp_norm": r"norm2|layernorm_after|layer_norm2",
    "attention_scale": r"layer_scale1",
    "mlp_scale": r"layer_scale2",
    "activation": r"intermediate\.intermediate_act_fn|mlp\.(activation|activation_fn|act_fn)",
}
_TRANSFORMERS_MODELS = ("ViTModel", "Dinov2Model", "Dinov2WithRegistersModel", "CLIPVisionModelWithProjection")


class _ClassToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


def _read_transformers(backbone: Any, blank: Tensor) -> TransformerParts | None:
    model = backbone.model
    if type(model).__name__ not in _TRANSFORMERS_MODELS:
        return None
    trunk = getattr(model, "vision_model", model)
    if trunk is model:
        head = getattr(model, "pooler", None) or _ClassToken()
    else:
        head = nn.Sequential(_ClassToken(), trunk.post_layernorm, model.visual_projection)
    blocks = next(layer for layer in trunk.modules() if isinstance(layer, nn.ModuleList))
    return TransformerParts(
        projection=next(layer for layer in trunk.embeddings.modules() if isinstance(layer, nn.Conv2d)),
        offsets=trunk.embeddings(blank, **size_keywords(trunk.embeddings))[0],
        first_norm=getattr(trunk, "pre_layrnorm", nn.Identity()),
        blocks=[partial(_transformers_block, block, model.config.num_attention_heads) for block in blocks],
        last_norm=getattr(trunk, "layernorm", nn.Identity()),
        head=head,
        head_reads_class_token_only=True,
    )


def _transformers_block(block: nn.Module, heads: int) -> BlockParts:
    found: dict[str, list[Any]] = {
        role: [layer for name, layer in block.named_modules() if re.fullmatch(pattern, name)]
        for role, pattern in _TRANSFORMERS_LAYERS.items()
    }
    scales = {role: found[role][0].lambda1 if found[role] else None for role in ("attention_scale", "mlp_scale")}
    expand = _affine(*found["expand"])
    contract = _affine(*found["contract"], scale=scales["mlp_scale"])
    return BlockParts(
        heads=heads,
        attention_norm=found["attention_norm"][0],
        qkv=_affine(*found["query"], *found["key"], *found["value"]),
        mix=_affine(*found["mix"], scale=scales["attention_scale"]),
        mlp_norm=found["mlp_norm"][0],
        expand=expand,
        # Older versions call SwiGLU's activation as a function.
        activation=found["activation"][0] if found["activation"] else nn.SiLU(),
        gated=len(expand.weight) == 2 * contract.weight.shape[1],
        contract=contract,
    )


_READERS = {"timm.VisionTransformer": _read_timm, "featcache.TransformersBackbone": _read_transformers}

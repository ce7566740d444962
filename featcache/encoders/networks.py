"""Building the torch module that a spec describes: normalisation, backbone and pooling."""

import copy
import inspect
import pickle
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from featcache.encoders.spec import EncoderSpec
from featcache_stats.common.errors import DataError, UsageError


class Network(nn.Module):
    """Maps (n, h, w, 3) pixels from 0 to 255 to (n, d) features. The whole patch is seen: nothing is cropped."""

    def __init__(self, backbone: nn.Module, spec: EncoderSpec, patch_size: int, side: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.pooling = spec.pooling
        self.resize = side if side != patch_size else None
        self.shift = nn.Buffer(255 * torch.tensor(spec.mean), persistent=False)
        self.scale = nn.Buffer(1 / (255 * torch.tensor(spec.std)), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # The permutation leaves the images channels-last, which is the fastest layout for convolutions.
        images = (pixels - self.shift).mul_(self.scale).permute(0, 3, 1, 2)
        if self.resize:
            images = nn.functional.interpolate(images, size=(self.resize, self.resize), mode="bicubic")
        if self.pooling == "model":
            return self.backbone(images)
        backbone: Any = self.backbone
        found = backbone.forward_features(images)
        if self.pooling == "third-stage":
            return found.mean((2, 3))
        if self.pooling == "class":
            return found[:, 0]
        return torch.cat([found[:, 0], found[:, backbone.num_prefix_tokens :].mean(1)], dim=1)


class _Transformers(nn.Module):
    """A transformers model behind timm's names."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.num_prefix_tokens = 1 + getattr(model.config, "num_register_tokens", 0)
        sizes = "interpolate_pos_encoding"
        self.keywords = {sizes: True} if sizes in inspect.signature(model.forward).parameters else {}

    def forward_features(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images, **self.keywords).last_hidden_state

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images, **self.keywords).pooler_output.flatten(1)


def build_network(spec: EncoderSpec, patch_size: int) -> tuple[Network, int]:
    """Return a fresh network on the CPU, in float32 and evaluation mode, and the width of its features."""
    try:
        backbone, side = _BUILDERS[spec.library](spec, patch_size)
    except (RuntimeError, TypeError, ValueError, EOFError, pickle.UnpicklingError, SafetensorError) as error:
        raise DataError(
            f'encoder "{spec.name}" could not be loaded: {_brief(error)}. If its folder is a copy of a model that '
            '`featcache encoders` lists, add a file featcache.json that holds {"encoder": "NAME"}'
        ) from None
    network = Network(backbone, spec, patch_size, side).to("cpu", torch.float32).eval().requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    return network, _width(network, spec, patch_size)


def _width(network: Network, spec: EncoderSpec, patch_size: int) -> int:
    try:
        features = network(torch.zeros(2, patch_size, patch_size, 3))
    except (RuntimeError, AssertionError, AttributeError, ValueError) as error:
        raise UsageError(f'encoder "{spec.name}" fails on patches of {patch_size} px: {_brief(error)}') from None
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        found = f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise UsageError(f'encoder "{spec.name}" must return one vector a patch, but gave {found} for two patches')
    return features.shape[1]


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def _whole_tokens(patch_size: int, token: int) -> int:
    """The side nearest to `patch_size` that tokens tile exactly. A transformer would silently drop a remainder."""
    return max(1, round(patch_size / token)) * token


def _from_timm(spec: EncoderSpec, patch_size: int) -> tuple[nn.Module, int]:
    import timm
    from timm.layers.patch_embed import PatchEmbed

    source, arguments = f"local-dir:{spec.folder}", dict(spec.arguments)
    if "mlp_layer" in arguments:
        arguments["mlp_layer"] = getattr(timm.layers, arguments["mlp_layer"])
    # The classifier is removed only after loading: asked for none, timm would let missing weights stay random.
    model: Any = timm.create_model(source, pretrained=True, **arguments)
    model.reset_classifier(0)
    if spec.pooling == "third-stage":
        model.layer4 = nn.Identity()
    is_vit = isinstance(model, timm.models.VisionTransformer) and isinstance(model.patch_embed, PatchEmbed)
    if is_vit:
        side = _whole_tokens(patch_size, model.patch_embed.patch_size[0])
        model.set_input_size(img_size=(side, side))
        # With its size fixed the model need not look at each batch's, which lets --freeze cut it in two.
        model.dynamic_img_size, model.patch_embed.flatten = False, True
    else:
        side = model.pretrained_cfg["input_size"][-1] if model.pretrained_cfg.get("fixed_input_size") else patch_size
    return model, side


def _from_transformers(spec: EncoderSpec, patch_size: int) -> tuple[nn.Module, int]:
    from transformers import AutoModel
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, report = AutoModel.from_pretrained(spec.folder, trust_remote_code=False, output_loading_info=True)
    if spec.pooling != "model":
        model.pooler = None
    if missing := model.state_dict().keys() & set(report["missing_keys"]):
        raise ValueError(f"its weights lack {', '.join(sorted(missing))}")
    return _Transformers(model), _whole_tokens(patch_size, getattr(model.config, "patch_size", 1))


def _from_module(spec: EncoderSpec, patch_size: int) -> tuple[nn.Module, int]:
    return copy.deepcopy(spec.module), patch_size


_BUILDERS = {"timm": _from_timm, "transformers": _from_transformers, "module": _from_module}

"""timm's models, from a folder as the hub holds them or from a bare file of weights."""

from typing import TYPE_CHECKING, Any

from featcache.encoders.loaders.base import ModelFolder, network_digest, whole_tokens
from featcache.encoders.spec import USUAL_PATCH_SIZE, EncoderSpec
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, UsageError

if TYPE_CHECKING:
    import timm
    import torch
else:
    timm = deferred("timm")
    torch = deferred("torch")

# Larger default sizes, such as DINOv2's 518, are for fine-grained photographs; pathology uses those models at 224.
_LARGEST_NATIVE_SIZE = 384


def describe(folder: ModelFolder) -> dict[str, Any]:
    config = folder.config
    if folder.architecture not in ("", config["architecture"]):
        raise DataError(
            f'{folder.path}: its config names timm\'s "{config["architecture"]}", not "{folder.architecture}"'
        )
    stated = config.get("pretrained_cfg", config)
    size = stated.get("input_size", [USUAL_PATCH_SIZE])[-1]
    return {
        "network": network_digest([config["architecture"], config.get("model_args"), folder.arguments]),
        "patch_size": size if size <= _LARGEST_NATIVE_SIZE else USUAL_PATCH_SIZE,
        **{key: tuple(stated[key]) for key in ("mean", "std") if key in stated},
    }


def build(spec: EncoderSpec, patch_size: int) -> tuple[Any, int]:
    arguments = dict(spec.arguments)
    if "mlp_layer" in arguments:
        arguments["mlp_layer"] = getattr(timm.layers, arguments["mlp_layer"])
    if spec.architecture:
        arguments["pretrained_cfg_overlay"] = {"file": str(spec.weights_file)}
    # The classifier is removed only after loading: asked for none, timm would let missing weights stay random.
    model: Any = timm.create_model(spec.architecture or f"local-dir:{spec.folder}", pretrained=True, **arguments)
    model.reset_classifier(0)
    if spec.pooling == "third-stage":
        if not isinstance(model, timm.models.ResNet):
            raise UsageError(f'the pooling "third-stage" is for ResNets, and encoder "{spec.name}" is not one')
        model.layer4 = torch.nn.Identity()
    if not (
        isinstance(model, timm.models.VisionTransformer)
        and isinstance(model.patch_embed, timm.layers.patch_embed.PatchEmbed)
    ):
        fixed = model.pretrained_cfg.get("fixed_input_size")
        return model, model.pretrained_cfg["input_size"][-1] if fixed else patch_size
    side = whole_tokens(patch_size, model.patch_embed.patch_size[0])
    model.set_input_size(img_size=(side, side))
    # With its size fixed the model need not look at each batch's, which lets fine-tuning cut it in two.
    model.dynamic_img_size = False  # type: ignore[misc]
    model.patch_embed.flatten = True
    return model, side

"""transformers' models. Code in a model's folder is never run."""

import math
from typing import TYPE_CHECKING, Any

from featcache.encoders import weights
from featcache.encoders.loaders.base import ModelFolder, network_digest, whole_tokens
from featcache.encoders.spec import Color, EncoderSpec
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, UsageError, examples, require_extra

if TYPE_CHECKING:
    import transformers

    from featcache.encoders.loaders import transformers_backbone
else:
    transformers = deferred("transformers")
    transformers_backbone = deferred("featcache.encoders.loaders.transformers_backbone")

# Weights that play no part in embedding an image.
_UNUSED = ("mask_token", "position_ids")
# A masked autoencoder would otherwise hide most of each patch, at random.
_UNMASKED = {"vit_mae": {"mask_ratio": 0.0}}


def describe(folder: ModelFolder) -> dict[str, Any]:
    require_extra("transformers", extra="transformers", purpose=f'encoder "{folder.name}"')
    preprocessor = folder.path / weights.PREPROCESSOR
    stated = weights.read_json(preprocessor) if preprocessor.exists() else {}
    config = folder.config | _UNMASKED.get(folder.config["model_type"], {})
    network: list[Any] = [{key: value for key, value in config.items() if key != "transformers_version"}]
    if folder.architecture:
        network.append(folder.architecture)
    return {
        "network": network_digest(network),
        "pooling": "class" if "num_attention_heads" in folder.config else "model",
        **_normalisation(stated),
    }


def _normalisation(preprocessor: dict[str, Any]) -> dict[str, Color]:
    """The mean and std that a preprocessor's config states, for pixels from 0 to 1."""
    if preprocessor.get("do_normalize") is False:
        preprocessor = preprocessor | {"image_mean": 0.0, "image_std": 1.0}
    white = 255 * (preprocessor.get("rescale_factor") or 1 / 255)
    found = {}
    for key in ("mean", "std"):
        if (stated := preprocessor.get(f"image_{key}")) is not None:
            values = stated if isinstance(stated, list) else [stated] * 3
            found[key] = tuple(values if math.isclose(white, 1, rel_tol=1e-4) else [value / white for value in values])
    return found


def build(spec: EncoderSpec, patch_size: int) -> tuple[Any, int]:
    if spec.pooling == "third-stage":
        raise UsageError(f'the pooling "third-stage" is for timm\'s ResNets, and encoder "{spec.name}" is not one')
    assert spec.folder is not None
    config = weights.read_json(spec.folder / weights.CONFIG)
    transformers.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
    model_class: Any = getattr(transformers, spec.architecture or "AutoModel", None)
    if not hasattr(model_class, "from_pretrained"):
        raise DataError(f'encoder "{spec.name}": transformers has no model class "{spec.architecture}"')
    changes = _UNMASKED.get(config["model_type"], {})
    model, report = model_class.from_pretrained(
        spec.folder, trust_remote_code=False, output_loading_info=True, **changes
    )
    if spec.pooling != "model":
        model.pooler = None
    if missing := model.state_dict().keys() & set(report["missing_keys"]):
        raise ValueError(f"its weights lack {examples(sorted(missing))}")
    saved_by = (config.get("architectures") or [""])[0]
    has_task_head = saved_by != type(model).__name__ and hasattr(transformers, saved_by)
    if dropped := _dropped_weights(model, report["unexpected_keys"], has_task_head=has_task_head):
        raise _needs_another_class(spec, f"has weights that {type(model).__name__} does not take ({examples(dropped)})")
    if not spec.architecture and any(name.startswith("AutoModel") for name in config.get("auto_map", {})):
        raise _needs_another_class(spec, "is defined by code in its folder (auto_map), which featcache never runs")
    backbone = transformers_backbone.TransformersBackbone(model)
    return backbone, whole_tokens(patch_size, getattr(model.config, "patch_size", 1))


def _dropped_weights(model: Any, unexpected: list[str], *, has_task_head: bool) -> list[str]:
    """The unused weights that belong to the encoder, and not to a classifier, decoder or text model beside it."""
    parts = dict(model.named_children())
    prefix = f"{model.base_model_prefix}."

    def is_inside(key: str) -> bool:
        return key.partition(".")[0] in parts or (key.startswith(prefix) and not key.startswith(f"{prefix}pooler."))

    return sorted(key for key in unexpected if not key.endswith(_UNUSED) and (is_inside(key) or not has_task_head))


def _needs_another_class(spec: EncoderSpec, reason: str) -> DataError:
    return DataError(
        f'encoder "{spec.name}" {reason}, so its features would be wrong. In a file featcache.json in its folder, name '
        'the model that it is a copy of, as {"encoder": "NAME"}, or the class of transformers that fits, as '
        '{"architecture": "Dinov2WithRegistersModel"}; or load it yourself and pass the module from Python'
    )

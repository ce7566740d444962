"""From what the user calls an encoder, or what a recipe says of one, to its spec.

Only a module, or a timm name that is new to this machine or lacks its tag, makes this import torch.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from featcache.encoders import weights
from featcache.encoders.registry import COLORS, REGISTRY, Entry, find_entry
from featcache.encoders.spec import USUAL_PATCH_SIZE, Color, EncoderSpec, Pooling, Stain
from featcache_stats.common.errors import DataError, UsageError, require_extra, suggestion

SETTINGS = "featcache.json"
# Larger default sizes, such as DINOv2's 518, are for fine-grained photographs; pathology uses those models at 224.
_LARGEST_NATIVE_SIZE = 384

_Positive = Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class _Settings:
    """What a model folder's featcache.json may say. `encoder` is the published model that the folder is a copy of."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    encoder: str | None = None
    pooling: Pooling | None = None
    mpp: _Positive | None = None
    patch_size: Annotated[int, Field(gt=0)] | None = None
    mean: Color | None = None
    std: tuple[_Positive, _Positive, _Positive] | None = None


def resolve(source: Any, *, stain: Stain = "none") -> EncoderSpec:
    """Find the encoder that `source` means, downloading its weights if need be.

    `source` is a registry name, a folder, a timm name, a Hugging Face repository, a torch module or a spec. A
    registry name wins over a folder of the same name; write `./name` for the folder.
    """
    if isinstance(source, EncoderSpec):
        spec = source
    elif isinstance(source, str | os.PathLike):
        spec = _from_text(os.fspath(source).strip())
    else:
        from featcache.encoders.modules import from_module

        spec = from_module(source)
    return spec if stain == "none" else replace(spec, stain=stain)


def from_embedding(embedding: Mapping[str, Any], source: Any = None) -> EncoderSpec:
    """The encoder that made a feature set. `source` says where its weights are, if they are not the hub's."""
    if "network" not in embedding:
        raise DataError("these features were imported, so the encoder that made them is not known")
    origin = embedding["encoder"]
    if source is None and origin in ("timm", "transformers", "module"):
        kind = "a torch module" if origin == "module" else "a local folder"
        raise UsageError(f"these features were made by an encoder from {kind}; give the same one with --encoder")
    spec = resolve(origin if source is None else source)
    for part in ("weights", "network"):
        if getattr(spec, part) != embedding[part]:
            raise DataError(
                f'encoder "{spec.name}" is not the one that made these features ({origin}): the hash of its {part} is '
                f"{getattr(spec, part)[:12]}, not {embedding[part][:12]}; give the original with --encoder"
            )
    return replace(
        spec,
        source="" if origin == spec.library else origin,
        pooling=embedding["pooling"],
        mean=tuple(embedding["mean"]),
        std=tuple(embedding["std"]),
        stain=embedding["stain"],
    )


def _from_text(text: str) -> EncoderSpec:
    name = text.removeprefix("hf-hub:")
    entry = find_entry(name)
    if entry is None:
        folder = Path(text).expanduser()
        if text and folder.is_dir():
            return _from_local_folder(folder)
        if folder.is_file() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
            raise UsageError(f'encoder "{text}" is not a folder; give the folder that holds {weights.CONFIG}')
        name = name if "/" in name else _timm_repository(name)
        entry = find_entry(name)
    if entry is None:
        return replace(_describe(weights.fetch(name), name.rpartition("/")[2]), source=name)
    if entry.name == COLORS:
        return _as_registered(EncoderSpec(name=COLORS, library="built-in", weights="none", network="4x4"), entry)
    return _as_registered(_describe(weights.fetch(entry.source), entry.name, entry.arguments), entry)


def _timm_repository(name: str) -> str:
    if weights.cached_folder(f"timm/{name}"):
        return f"timm/{name}"
    config = weights.timm_config(name)
    if config is None:
        import timm

        known = [*REGISTRY, *timm.list_pretrained()]
        raise UsageError(f'unknown encoder "{name}"{suggestion(name, known)} (`featcache encoders` lists the names)')
    if not config.has_weights:
        raise UsageError(f'timm has no pretrained weights for "{name}"; give a folder with your own')
    return f"timm/{name.partition('.')[0]}.{config.tag}" if config.tag else f"timm/{name}"


def _as_registered(spec: EncoderSpec, entry: Entry) -> EncoderSpec:
    stated = ("name", "source", "pooling", "mpp", "patch_size", "mean", "std")
    return replace(spec, **{key: getattr(entry, key) for key in stated})


def _from_local_folder(folder: Path) -> EncoderSpec:
    path = folder / SETTINGS
    try:
        settings = TypeAdapter(_Settings).validate_python(weights.read_json(path) if path.exists() else {})
    except ValidationError as error:
        fault = error.errors()[0]
        raise DataError(f'{path}: "{fault["loc"][0]}": {fault["msg"]}') from None
    stated = {key: value for key, value in vars(settings).items() if value is not None}
    origin = stated.pop("encoder", "")
    entry = find_entry(origin)
    if origin and not entry and "/" not in origin:
        raise DataError(f'{path}: unknown encoder "{origin}"{suggestion(origin, REGISTRY)}')
    spec = _describe(folder.resolve(), folder.resolve().name, entry.arguments if entry else None)
    return replace(_as_registered(spec, entry) if entry else replace(spec, source=origin), **stated)


def _describe(folder: Path, name: str, arguments: dict[str, Any] | None = None) -> EncoderSpec:
    """Read a timm or transformers folder. The crop and resize that its config asks for are ignored."""
    file = weights.weights_file(folder)
    if file is None or not (folder / weights.CONFIG).is_file():
        raise DataError(f"{folder}: a model folder needs {weights.CONFIG} and {' or '.join(weights.WEIGHTS)}")
    config = weights.read_json(folder / weights.CONFIG)
    found: dict[str, Any]
    if "architecture" in config:
        stated = config.get("pretrained_cfg", config)
        size = stated.get("input_size", [USUAL_PATCH_SIZE])[-1]
        found = {key: tuple(stated[key]) for key in ("mean", "std") if key in stated}
        found |= {"library": "timm", "patch_size": size if size <= _LARGEST_NATIVE_SIZE else USUAL_PATCH_SIZE}
        network = [config["architecture"], config.get("model_args"), arguments or {}]
    elif "model_type" in config:
        require_extra("transformers", extra="transformers", purpose=f'encoder "{name}"')
        preprocessor = folder / weights.PREPROCESSOR
        stated = weights.read_json(preprocessor) if preprocessor.exists() else {}
        found = {key: tuple(stated[f"image_{key}"]) for key in ("mean", "std") if f"image_{key}" in stated}
        found |= {"library": "transformers", "pooling": "class" if "num_attention_heads" in config else "model"}
        network = [{key: value for key, value in config.items() if key != "transformers_version"}]
    else:
        raise DataError(f"{folder / weights.CONFIG}: neither timm's (architecture) nor transformers' (model_type)")
    return EncoderSpec(
        name=re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-._") or "encoder",
        weights=weights.hash_weights(file),
        network=hashlib.sha256(json.dumps(network, sort_keys=True).encode()).hexdigest()[:16],
        arguments=arguments or {},
        folder=folder,
        **found,
    )

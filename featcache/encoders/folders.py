"""From a model's folder to its spec."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from featcache.encoders import weights
from featcache.encoders.clones import corrective_entry
from featcache.encoders.loaders.base import ModelFolder
from featcache.encoders.loaders.registry import LOADERS
from featcache.encoders.pooling import POOLINGS
from featcache.encoders.registry import REGISTRY, Entry, find_entry
from featcache.encoders.spec import MAX_NORMALISATION, EncoderSpec
from featcache_stats.common.errors import DataError, suggestion

SETTINGS = "featcache.json"

_Mean = Annotated[float, Field(le=MAX_NORMALISATION)]
_Std = Annotated[float, Field(gt=0, le=MAX_NORMALISATION)]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _FolderSettings:
    """What a model folder's featcache.json may say. `encoder` is the published model that the folder is a copy of."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    encoder: str | None = None
    architecture: str | None = None
    pooling: str | None = None
    mpp: Annotated[float, Field(gt=0)] | None = None
    patch_size: Annotated[int, Field(gt=0)] | None = None
    mean: tuple[_Mean, _Mean, _Mean] | None = None
    std: tuple[_Std, _Std, _Std] | None = None


def from_local_folder(folder: Path) -> EncoderSpec:
    """Describe a folder by its featcache.json, then by the encoder that it is a copy of, then by its config."""
    folder = folder.resolve()
    stated = _read_settings(folder / SETTINGS)
    origin = stated.pop("encoder", "")
    architecture = stated.pop("architecture", "")
    entry = find_entry(origin)
    if origin and not entry and "/" not in origin:
        raise DataError(f'{folder / SETTINGS}: unknown encoder "{origin}"{suggestion(origin, REGISTRY)}')
    if entry:
        return replace(as_registered(describe_folder(folder, folder.name, entry), entry), **stated)
    spec, has_mean = _describe(folder, folder.name, None, architecture)
    entry = corrective_entry(folder, spec, stated=stated.keys(), has_mean=has_mean)
    if entry:
        return replace(as_registered(describe_folder(folder, folder.name, entry), entry), **stated)
    if not has_mean and "mean" not in stated:
        _warn_of_no_mean(spec)
    return replace(spec, source=origin, **stated)


def describe_folder(folder: Path, name: str, entry: Entry | None = None) -> EncoderSpec:
    """Read a timm or transformers folder. The crop and resize that its config asks for are ignored."""
    spec, has_mean = _describe(folder, name, entry, entry.architecture if entry else "")
    if not has_mean and not (entry and entry.mean):
        _warn_of_no_mean(spec)
    return spec


def as_registered(spec: EncoderSpec, entry: Entry) -> EncoderSpec:
    stated = {key: getattr(entry, key) for key in ("name", "source", "pooling", "mpp", "patch_size", "mean", "std")}
    return replace(spec, **{key: value for key, value in stated.items() if value is not None})


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = TypeAdapter(_FolderSettings).validate_python(weights.read_json(path) if path.exists() else {})
    except ValidationError as error:
        fault = error.errors()[0]
        raise DataError(f'{path}: "{fault["loc"][0]}": {fault["msg"]}') from None
    if settings.pooling not in (None, *POOLINGS):
        raise DataError(f'{path}: "pooling": should be one of {", ".join(POOLINGS)}')
    return {key: value for key, value in vars(settings).items() if value is not None}


def _describe(folder: Path, name: str, entry: Entry | None, architecture: str) -> tuple[EncoderSpec, bool]:
    """Return the spec, and whether the folder states its normalisation."""
    bare_file = entry.file if entry else ""
    file = weights.weights_file(folder, bare_file)
    if file is None or not (bare_file or (folder / weights.CONFIG).is_file()):
        needed = bare_file or f"{weights.CONFIG} and {' or '.join(weights.WEIGHTS)}"
        raise DataError(
            f"{folder}: a model folder needs {needed}. For a copy of a model that `featcache encoders` lists, add a "
            f'file {SETTINGS} that holds {{"encoder": "NAME"}}'
        )
    config = {"architecture": architecture} if bare_file else weights.read_json(folder / weights.CONFIG)
    library = next((library for library, loader in LOADERS.items() if loader.config_key in config), None)
    if library is None:
        raise DataError(f"{folder / weights.CONFIG}: neither timm's (architecture) nor transformers' (model_type)")
    arguments = entry.arguments if entry else {}
    found = LOADERS[library].describe(ModelFolder(folder, name, config, architecture, arguments))
    spec = EncoderSpec(
        name=re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-._") or "encoder",
        library=library,
        weights=weights.hash_weights(file),
        arguments=arguments,
        architecture=architecture,
        weights_file=file,
        **found,
    )
    return spec, "mean" in found


def _warn_of_no_mean(spec: EncoderSpec) -> None:
    log.warning(
        'Encoder "%s" states no normalisation, so it gets ImageNet\'s mean and std, and the pooling "%s". If its model '
        'card says otherwise, state "mean", "std" and "pooling" in a file %s in a copy of its folder',
        spec.name, spec.pooling, SETTINGS,
    )  # fmt: skip

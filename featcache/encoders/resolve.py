"""From what the user calls an encoder, or what a recipe says of one, to its spec.

Only a module, another package's encoder, or a timm name that is new to this machine or lacks its tag, makes this
import torch.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.encoders import weights
from featcache.encoders.folders import as_registered, describe_folder, from_local_folder
from featcache.encoders.plugins import call_plugin, installed_plugins
from featcache.encoders.pooling import check_pooling
from featcache.encoders.registry import COLORS, REGISTRY, Entry, find_entry, plain_name
from featcache.encoders.spec import EncoderSpec, Stain
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, UsageError, suggestion

if TYPE_CHECKING:
    import timm

    from featcache.encoders import modules
else:
    timm = deferred("timm")
    modules = deferred("featcache.encoders.modules")


def resolve(source: Any, *, stain: Stain = "none", pooling: str | None = None) -> EncoderSpec:
    """Find the encoder that `source` means, downloading its weights if need be.

    `source` is a registry name, a name that another package registers, a folder, a timm name, a Hugging Face
    repository, a torch module or a spec. A name wins over a folder of the same name; write `./name` for the folder.
    """
    if isinstance(source, EncoderSpec):
        spec = source if source.module is None else modules.rehashed(source)
    elif isinstance(source, str | os.PathLike):
        spec = _from_text(os.fspath(source).strip())
    else:
        spec = modules.from_module(source)
    if pooling is not None:
        spec = _with_pooling(spec, check_pooling(pooling))
    return spec if stain == "none" else replace(spec, stain=stain)


def _with_pooling(spec: EncoderSpec, pooling: str) -> EncoderSpec:
    if pooling == spec.pooling:
        return spec
    if spec.library == "built-in":
        raise UsageError(f'encoder "{spec.name}" has no tokens, so it takes no pooling')
    return replace(spec, pooling=pooling, name=f"{spec.name}-{pooling.replace('+', '-')}")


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
        if plain_name(name) in installed_plugins():
            return _from_plugin(plain_name(name))
        folder = Path(text).expanduser()
        if text and folder.is_dir():
            return from_local_folder(folder)
        if folder.is_file() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
            raise UsageError(f'encoder "{text}" is not a folder; give the folder that holds {weights.CONFIG}')
        name = name if "/" in name else _timm_repository(name)
        entry = find_entry(name)
    if entry is None:
        return replace(describe_folder(weights.fetch(name), name.rpartition("/")[2]), source=name)
    return _from_entry(entry)


def _from_entry(entry: Entry) -> EncoderSpec:
    if entry.name == COLORS:
        return as_registered(EncoderSpec(name=COLORS, library="built-in", weights="none", network="4x4"), entry)
    return as_registered(describe_folder(weights.fetch(entry.source, entry.file), entry.name, entry), entry)


def _from_plugin(name: str) -> EncoderSpec:
    return replace(resolve(call_plugin(name)), name=name, source=name)


def _timm_repository(name: str) -> str:
    if weights.cached_folder(f"timm/{name}"):
        return f"timm/{name}"
    config = weights.timm_config(name)
    if config is None:
        known = [*REGISTRY, *installed_plugins(), *timm.list_pretrained()]
        raise UsageError(f'unknown encoder "{name}"{suggestion(name, known)} (`featcache encoders` lists the names)')
    if not config.has_weights:
        raise UsageError(f'timm has no pretrained weights for "{name}"; give a folder with your own')
    return f"timm/{name.partition('.')[0]}.{config.tag}" if config.tag else f"timm/{name}"

"""Recognising a folder as a copy of a known encoder whose config leaves out its normalisation or its pooling."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from featcache.encoders import weights
from featcache.encoders.registry import REGISTRY, Entry
from featcache.encoders.spec import IMAGENET_MEAN, EncoderSpec
from featcache_stats.common.errors import DataError

log = logging.getLogger(__name__)


def corrective_entry(folder: Path, spec: EncoderSpec, *, stated: Collection[str], has_mean: bool) -> Entry | None:
    """Return the encoder that the folder is a copy of, if its config alone, which gave `spec`, would run it wrongly.

    A folder that only resembles such an encoder is refused, since it may as well hold a model of the user's own.
    `stated` names the settings that the user gave.
    """
    differing = [entry for entry in REGISTRY.values() if _differs(entry, spec, stated)]
    for entry in differing:
        if _is_copy(folder, spec, entry):
            log.info('%s is a copy of "%s", whose normalisation and pooling apply', folder, entry.name)
            return entry
    for entry in differing:
        if _resembles(folder, entry, has_mean):
            raise DataError(
                f'{folder} looks like a copy of "{entry.name}", whose normalisation and pooling are not in its config. '
                f'If it is, add a file featcache.json that holds {{"encoder": "{entry.name}"}}; if not, state "mean", '
                '"std" and "pooling" in that file'
            )
    return None


def _differs(entry: Entry, spec: EncoderSpec, stated: Collection[str]) -> bool:
    # timm's own configs are complete.
    if "/" not in entry.source or entry.source.startswith("timm/"):
        return False
    other_pooling = entry.pooling == "class+mean" and "pooling" not in stated
    if entry.mean in (None, IMAGENET_MEAN) or "mean" in stated:
        return other_pooling
    return other_pooling or (entry.mean, entry.std) != (spec.mean, spec.std)


def _is_copy(folder: Path, spec: EncoderSpec, entry: Entry) -> bool:
    """Whether it is a git clone of the repository, lies in a hub cache under its name, or has its very weights."""
    if f"models--{entry.source.replace('/', '--')}" in folder.parts:
        return True
    if _mentions(folder / ".git" / "config", entry.source):
        return True
    cached = weights.cached_folder(entry.source, entry.file)
    file = weights.weights_file(cached, entry.file) if cached else None
    if file is None or spec.weights_file is None or file.stat().st_size != spec.weights_file.stat().st_size:
        return False
    return weights.hash_weights(file) == spec.weights


def _resembles(folder: Path, entry: Entry, has_mean: bool) -> bool:
    if any(_words(name) in _words(folder.name) for name in (entry.name, entry.source.partition("/")[2])):
        return True
    if _mentions(folder / weights.CONFIG, entry.source):
        return True
    # A model card that names several is comparing them.
    card = folder / "README.md"
    if _mentions(card, entry.source) and sum(_mentions(card, other.source) for other in REGISTRY.values()) == 1:
        return True
    marks = entry.config_marks.items()
    return bool(marks) and not has_mean and marks <= weights.read_json(folder / weights.CONFIG).items()


def _words(name: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', name.lower()))} "


def _mentions(file: Path, repository: str) -> bool:
    if "/" not in repository or not file.is_file():
        return False
    return re.search(rf"\b{re.escape(repository)}(?![\w-])".encode(), file.read_bytes(), re.IGNORECASE) is not None

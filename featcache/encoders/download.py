"""Copying an encoder to a folder that can be carried to another machine."""

import json
import shutil
from pathlib import Path

from featcache.encoders import weights
from featcache.encoders.registry import COLORS, REGISTRY, Entry
from featcache.encoders.resolve import SETTINGS, resolve
from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.common.files import replacing
from featcache_stats.common.options import Location


def is_on_disk(entry: Entry) -> bool:
    return entry.name == COLORS or weights.cached_folder(entry.source) is not None


def download(name: str, out: Location | None) -> Path:
    """Fetch the weights into the hub's cache and, given `out`, copy them to a folder in it. Return their folder."""
    if Path(name).is_dir() and name not in REGISTRY:
        raise UsageError(f'--download: "{name}" is a local folder already')
    spec = resolve(name)
    if spec.folder is None:
        raise UsageError(f'--download: "{name}" is built in and has no weights')
    if out is None:
        return spec.folder
    folder = Path(out).expanduser() / spec.name
    present = weights.weights_file(folder)
    if present and weights.hash_weights(present) != spec.weights:
        raise DataError(f"{folder} already holds other weights; move it away or choose another --out")
    if not (folder / SETTINGS).exists():
        with replacing(folder / SETTINGS) as partial:
            partial.write_text(json.dumps({"encoder": spec.name if spec.name in REGISTRY else spec.source}) + "\n")
    for file in (spec.folder / weights.CONFIG, spec.folder / weights.PREPROCESSOR, weights.weights_file(spec.folder)):
        if file and file.exists():
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)
    return folder

"""Copying an encoder to a folder that can be carried to another machine."""

import filecmp
import json
import os
import shutil
from pathlib import Path

from featcache.encoders import weights
from featcache.encoders.folders import SETTINGS
from featcache.encoders.plugins import installed_plugins
from featcache.encoders.registry import COLORS, Entry, find_entry, plain_name
from featcache.encoders.resolve import resolve
from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.common.files import replacing
from featcache_stats.common.options import Location


def is_on_disk(entry: Entry) -> bool:
    return entry.name == COLORS or weights.cached_folder(entry.source, entry.file) is not None


def download(name: str, out: Location | None) -> Path:
    """Fetch the weights into the hub's cache and, given `out`, copy them to a folder in it. Return their folder.

    No file is ever replaced: one that is there already must be the same.
    """
    if plain_name(name) in installed_plugins():
        raise UsageError(f'--download: "{name}" comes from another package, which fetches its weights itself')
    if Path(name).expanduser().is_dir() and find_entry(name) is None:
        raise UsageError(f'--download: "{name}" is a local folder already')
    spec = resolve(name)
    if spec.weights_file is None:
        raise UsageError(f'--download: "{name}" is built in and has no weights')
    cached = spec.weights_file.parent
    if out is None:
        return cached
    folder = Path(out).expanduser() / spec.name
    origin = spec.name if find_entry(name) or find_entry(spec.source) else spec.source
    files = [file for file in (cached / weights.CONFIG, cached / weights.PREPROCESSOR) if file.exists()]
    files.append(spec.weights_file)
    _check_nothing_else_is_there(folder, files, origin)
    if not (folder / SETTINGS).exists():
        with replacing(folder / SETTINGS) as partial:
            partial.write_text(json.dumps({"encoder": origin}) + "\n")
    for file in files:
        if not (folder / file.name).exists():
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)
    return folder


def _check_nothing_else_is_there(folder: Path, files: list[Path], origin: str) -> None:
    """Refuse any file that decides what the folder's encoder is, unless it is what the download would write."""
    advice = "move it away or choose another --out"
    if os.path.lexists(folder) and not folder.is_dir():
        raise DataError(f"{folder} is not a folder; {advice}")
    originals = {file.name: file for file in files}
    for name in dict.fromkeys([*weights.WEIGHTS, weights.CONFIG, weights.PREPROCESSOR, *originals]):
        present = folder / name
        same = name in originals and present.is_file() and filecmp.cmp(present, originals[name], shallow=False)
        if os.path.lexists(present) and not same:
            what = f"another {name}" if name.endswith(".json") else "other weights"
            raise DataError(f"{folder} already holds {what}; {advice}")
    settings = folder / SETTINGS
    if os.path.lexists(settings) and not (settings.is_file() and weights.read_json(settings).get("encoder") == origin):
        raise DataError(f'{settings} does not name "{origin}" as its encoder; {advice}')

"""The files in a run's folder, which fit-mil writes and compare-clinical reads."""

import json
from pathlib import Path
from typing import Any

from featcache_stats.common.errors import DataError, examples

FORMAT_VERSION = 2

SETTINGS = "settings.json"  # the manifest, written first
METRICS = "metrics.json"  # written last
PREDICTIONS = "predictions.csv"
OUTCOMES = "outcomes.csv"
SPLITS = "splits.csv"
SLIDES = "slides.csv"
OTHER_SLIDES = "other_slides.csv"
SIGNATURES = "signatures.npy"
CURVES = "curves.csv"
MODELS = "models"


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise DataError(f"{path} is damaged, or is not featcache's; use another folder") from None


def read_manifest(folder: Path) -> dict[str, Any]:
    """Read a run's manifest, refusing a folder that holds no run or one from a later featcache.

    Every version has `predicts`, the description of the outcome, and `outcome`, the options that read it.
    """
    if not (folder / SETTINGS).is_file():
        inner = sorted(path.parent for path in folder.glob(f"*/{SETTINGS}"))
        advice = f"name one of {examples(inner)}" if inner else "give a folder written by featcache fit-mil"
        raise DataError(f"{folder} is not a run; {advice}")
    manifest = read_json(folder / SETTINGS)
    if not {"format_version", "predicts", "outcome"} <= manifest.keys():
        raise DataError(f"{folder / SETTINGS} is not featcache's; use another folder")
    if (version := manifest["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise DataError(f"{folder} has format version {version}, not {FORMAT_VERSION} or lower; upgrade featcache")
    return manifest

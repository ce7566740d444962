"""The names by which STAMP knows patch encoders. Its slide encoders accept features under no other name."""

from collections.abc import Mapping
from typing import Any

# For each of STAMP's names: the width of its vectors, which tells one pooling from another, and what the encoder is
# called on Hugging Face, in featcache and in TRIDENT.
_EXTRACTORS = {
    "uni": (1024, "mahmoodlab/uni", "uni-v1"),
    "uni2": (1536, "mahmoodlab/uni2-h", "uni2-h", "uni-v2"),
    "virchow": (1280, "paige-ai/virchow"),
    "virchow-full": (2560, "paige-ai/virchow", "virchow"),
    "virchow2": (1280, "paige-ai/virchow2"),
    "gigapath": (1536, "prov-gigapath/prov-gigapath", "prov-gigapath"),
    "h-optimus-0": (1536, "bioptimus/h-optimus-0", "hoptimus0"),
    "h-optimus-1": (1536, "bioptimus/h-optimus-1", "hoptimus1"),
    "mstar": (1024, "wangyh/mstar"),
    "red-dino": (1024, "snarcy/reddino-large", "reddino-large"),
    "plip": (512, "vinid/plip"),
    "conch": (512, "mahmoodlab/conch", "conch-v1"),
    "conch1_5": (768, "mahmoodlab/conchv1-5", "conch-v15"),
}


def _candidates(embedding: Mapping[str, Any]) -> dict[str, int]:
    encoder = str(embedding["encoder"]).lower().replace("_", "-")
    return {name: width for name, (width, *others) in _EXTRACTORS.items() if encoder in (name, *others)}


def stamp_name(embedding: Mapping[str, Any], dimension: int) -> str | None:
    """Return STAMP's name for these features, if it has one."""
    if embedding.get("pooling") == "mean":  # as wide as the class token, which is what STAMP takes
        return None
    return next((name for name, width in _candidates(embedding).items() if width == dimension), None)


def stamp_pools_otherwise(embedding: Mapping[str, Any], dimension: int) -> bool:
    """Say whether STAMP knows the encoder, but not with this pooling."""
    return bool(_candidates(embedding)) and stamp_name(embedding, dimension) is None

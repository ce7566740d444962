"""The encoders that featcache knows by name. A new one is a new row."""

from dataclasses import dataclass, field
from typing import Any, Literal

from featcache.encoders.spec import IMAGENET_MEAN, IMAGENET_STD, USUAL_MPP, USUAL_PATCH_SIZE, Color, Pooling

COLORS = "colors"


@dataclass(frozen=True)
class Entry:
    """A published encoder. `source` is its Hugging Face repository, and `arguments` go to timm."""

    name: str
    source: str
    width: int
    licence: str
    access: Literal["open", "gated"] = "open"
    pooling: Pooling = "class"
    mpp: float = USUAL_MPP
    patch_size: int = USUAL_PATCH_SIZE
    mean: Color = IMAGENET_MEAN
    std: Color = IMAGENET_STD
    arguments: dict[str, Any] = field(default_factory=dict)


_RESEARCH = "non-commercial"
_HALF: dict[str, Any] = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
_BIOPTIMUS: dict[str, Any] = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
_LAYER_SCALE = {"init_values": 1e-5}
_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
_UNI2 = {
    "patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 5.33334, "reg_tokens": 8,
    "no_embed_class": True, "img_size": 224, "num_classes": 0, **_LAYER_SCALE, **_SWIGLU,
}  # fmt: skip
_KAIKO = "1aurent/vit_{}_224.kaiko_ai_towards_large_pathology_fms"

_ENTRIES = (
    Entry(COLORS, COLORS, 48, "Apache-2.0", pooling="model", mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0)),
    Entry("resnet18", "timm/resnet18.tv_in1k", 512, "BSD-3-Clause", pooling="model", mpp=1.0),
    Entry("resnet50-clam", "timm/resnet50.tv_in1k", 1024, "BSD-3-Clause", pooling="third-stage"),
    Entry("inception-v3", "timm/inception_v3.tv_in1k", 2048, "BSD-3-Clause", pooling="model", patch_size=299, **_HALF),
    Entry("xception", "timm/legacy_xception.tf_in1k", 2048, "Apache-2.0", pooling="model", patch_size=299, **_HALF),
    Entry("dinov2-s", "timm/vit_small_patch14_dinov2.lvd142m", 384, "Apache-2.0"),
    Entry("uni", "MahmoodLab/UNI", 1024, _RESEARCH, "gated", arguments=_LAYER_SCALE),
    Entry("uni2-h", "MahmoodLab/UNI2-h", 1536, _RESEARCH, "gated", arguments=_UNI2),
    Entry("virchow", "paige-ai/Virchow", 2560, "Apache-2.0", "gated", "class+mean", arguments=_SWIGLU),
    Entry("virchow2", "paige-ai/Virchow2", 2560, _RESEARCH, "gated", "class+mean", arguments=_SWIGLU),
    Entry("h-optimus-0", "bioptimus/H-optimus-0", 1536, "Apache-2.0", "gated", arguments=_LAYER_SCALE, **_BIOPTIMUS),
    Entry("h-optimus-1", "bioptimus/H-optimus-1", 1536, _RESEARCH, "gated", arguments=_LAYER_SCALE, **_BIOPTIMUS),
    Entry("h0-mini", "bioptimus/H0-mini", 768, _RESEARCH, "gated", arguments=_SWIGLU, **_BIOPTIMUS),
    Entry("prov-gigapath", "prov-gigapath/prov-gigapath", 1536, "see the model card", "gated"),
    Entry("kaiko-s8", _KAIKO.format("small_patch8"), 384, _RESEARCH, **_HALF),
    Entry("kaiko-s16", _KAIKO.format("small_patch16"), 384, _RESEARCH, **_HALF),
    Entry("kaiko-b8", _KAIKO.format("base_patch8"), 768, _RESEARCH, **_HALF),
    Entry("kaiko-b16", _KAIKO.format("base_patch16"), 768, _RESEARCH, **_HALF),
    Entry("phikon", "owkin/phikon", 768, _RESEARCH),
    Entry("phikon-v2", "owkin/phikon-v2", 1024, _RESEARCH),
    Entry("midnight", "kaiko-ai/midnight", 3072, "MIT", pooling="class+mean", **_HALF),
)

REGISTRY = {entry.name: entry for entry in _ENTRIES}


def find_entry(name: str) -> Entry | None:
    """The row with this name or this repository, in any case and with `_` or `-`."""
    wanted = _plain(name)
    for entry in _ENTRIES:
        # A network cut short is one use of its repository, not what the repository's name means.
        if wanted == entry.name or (wanted == _plain(entry.source) and entry.pooling != "third-stage"):
            return entry
    return None


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")

"""The encoders that featcache knows by name. A new one is a new row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from featcache.encoders.spec import IMAGENET_MEAN, IMAGENET_STD, USUAL_MPP, USUAL_PATCH_SIZE, Color

COLORS = "colors"


@dataclass(frozen=True)
class Entry:
    """A published encoder.

    Attributes
    ----------
    source
        Its Hugging Face repository.
    width
        The number of features.
    mean, std
        None for those in the repository's config.
    arguments
        Keywords for timm.
    architecture
        The transformers class to build in place of the config's, or the timm model that `file` holds weights for.
    file
        The weights, in a repository that has no config.
    by_repository
        Whether the repository's name means this row too. Not where the row is only one use of it, or only a short name.
    config_marks
        Entries of its config by which a copy can be suspected, if the repository states no normalisation.
    stamp
        STAMP's name for the encoder, for each pooling that STAMP has.
    """

    name: str
    source: str
    width: int
    licence: str
    access: Literal["open", "gated"] = "open"
    pooling: str = "class"
    mpp: float = USUAL_MPP
    patch_size: int = USUAL_PATCH_SIZE
    mean: Color | None = IMAGENET_MEAN
    std: Color | None = IMAGENET_STD
    arguments: dict[str, Any] = field(default_factory=dict)
    architecture: str = ""
    file: str = ""
    by_repository: bool = True
    config_marks: dict[str, Any] = field(default_factory=dict)
    stamp: dict[str, str] = field(default_factory=dict)


_RESEARCH = "non-commercial"
_HALF: dict[str, Any] = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
_BIOPTIMUS: dict[str, Any] = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
_LAYER_SCALE = {"init_values": 1e-5}
_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
_UNI2 = {
    "patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 5.33334, "reg_tokens": 8,
    "no_embed_class": True, "img_size": 224, "num_classes": 0, **_LAYER_SCALE, **_SWIGLU,
}  # fmt: skip
_KAIKO = "1aurent/vit_{}.kaiko_ai_towards_large_pathology_fms"
_SEE_CARD = "see the model card"
_AS_CONFIGURED: dict[str, Any] = {"pooling": "model", "mean": None, "std": None, "by_repository": False}
_HIBOU: dict[str, Any] = {
    "mean": (0.7068, 0.5755, 0.722), "std": (0.195, 0.2316, 0.1816), "architecture": "Dinov2WithRegistersModel",
}  # fmt: skip
_CLIP: dict[str, Any] = {
    "mean": (0.48145466, 0.4578275, 0.40821073), "std": (0.26862954, 0.26130258, 0.27577711),
    "architecture": "CLIPVisionModelWithProjection",
}  # fmt: skip

_ENTRIES = (
    Entry(COLORS, COLORS, 48, "Apache-2.0", pooling="model", mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0)),
    Entry("resnet18", "timm/resnet18.tv_in1k", 512, "BSD-3-Clause", pooling="model", mpp=1.0),
    Entry("resnet50-clam", "timm/resnet50.tv_in1k", 1024, "BSD-3-Clause", pooling="third-stage", by_repository=False),
    Entry("inception-v3", "timm/inception_v3.tv_in1k", 2048, "BSD-3-Clause", pooling="model", patch_size=299, **_HALF),
    Entry("xception", "timm/legacy_xception.tf_in1k", 2048, "Apache-2.0", pooling="model", patch_size=299, **_HALF),
    Entry("dinov2-s", "timm/vit_small_patch14_dinov2.lvd142m", 384, "Apache-2.0"),
    Entry("dinov2-b", "timm/vit_base_patch14_dinov2.lvd142m", 768, "Apache-2.0", **_AS_CONFIGURED),
    Entry("uni", "MahmoodLab/UNI", 1024, _RESEARCH, "gated", arguments=_LAYER_SCALE, stamp={"class": "uni"}),
    Entry("uni2-h", "MahmoodLab/UNI2-h", 1536, _RESEARCH, "gated", arguments=_UNI2, stamp={"class": "uni2"}),
    Entry("virchow", "paige-ai/Virchow", 2560, "Apache-2.0", "gated", "class+mean", arguments=_SWIGLU,
          stamp={"class": "virchow", "class+mean": "virchow-full"}),
    Entry("virchow2", "paige-ai/Virchow2", 2560, _RESEARCH, "gated", "class+mean", arguments=_SWIGLU,
          stamp={"class": "virchow2"}),
    Entry("h-optimus-0", "bioptimus/H-optimus-0", 1536, "Apache-2.0", "gated", arguments=_LAYER_SCALE, **_BIOPTIMUS,
          stamp={"class": "h-optimus-0"}),
    Entry("h-optimus-1", "bioptimus/H-optimus-1", 1536, _RESEARCH, "gated", arguments=_LAYER_SCALE, **_BIOPTIMUS,
          stamp={"class": "h-optimus-1"}),
    Entry("h0-mini", "bioptimus/H0-mini", 768, _RESEARCH, "gated", arguments=_SWIGLU, **_BIOPTIMUS),
    Entry("prov-gigapath", "prov-gigapath/prov-gigapath", 1536, _SEE_CARD, "gated", stamp={"class": "gigapath"}),
    Entry("kaiko-s8", _KAIKO.format("small_patch8_224"), 384, _RESEARCH, **_HALF),
    Entry("kaiko-s16", _KAIKO.format("small_patch16_224"), 384, _RESEARCH, **_HALF),
    Entry("kaiko-b8", _KAIKO.format("base_patch8_224"), 768, _RESEARCH, **_HALF),
    Entry("kaiko-b16", _KAIKO.format("base_patch16_224"), 768, _RESEARCH, **_HALF),
    Entry("kaiko-l14", _KAIKO.format("large_patch14_reg4_dinov2"), 1024, _SEE_CARD, **_HALF),
    Entry("phikon", "owkin/phikon", 768, _RESEARCH),
    Entry("phikon-v2", "owkin/phikon-v2", 1024, _RESEARCH),
    Entry("midnight", "kaiko-ai/midnight", 3072, "MIT", pooling="class+mean", **_HALF,
          config_marks={"model_type": "dinov2", "hidden_size": 1536}),
    Entry("openmidnight", "SophontAI/OpenMidnight", 1536, "Apache-2.0", "gated", file="teacher_checkpoint_load.pt",
          architecture="vit_giant_patch14_reg4_dinov2", arguments={"img_size": 224}),
    Entry("hibou-b", "histai/hibou-b", 768, "Apache-2.0", "gated", **_HIBOU),
    Entry("hibou-l", "histai/hibou-L", 1024, "Apache-2.0", "gated", **_HIBOU),
    Entry("gpfm", "majiabo/GPFM", 1024, _SEE_CARD, file="GPFM.pth", architecture="vit_large_patch14_dinov2",
          arguments={"img_size": 224, **_LAYER_SCALE}),
    Entry("mstar", "Wangyh/mSTAR", 1024, _SEE_CARD, "gated", arguments=_LAYER_SCALE, stamp={"class": "mstar"}),
    Entry("lunit-s8", "1aurent/vit_small_patch8_224.lunit_dino", 384, _SEE_CARD, **_AS_CONFIGURED),
    Entry("prost40m", "waticlems/Prost40M", 384, _SEE_CARD, **_AS_CONFIGURED),
    Entry("reddino-large", "Snarcy/RedDino-large", 1024, _SEE_CARD, by_repository=False, stamp={"class": "red-dino"}),
    Entry("plip", "vinid/plip", 512, _RESEARCH, pooling="model", **_CLIP, stamp={"model": "plip"}),
)  # fmt: skip

REGISTRY = {entry.name: entry for entry in _ENTRIES}


def find_entry(name: str) -> Entry | None:
    """The row with this name or this repository, in any case and with `_` or `-`."""
    wanted = plain_name(name)
    for entry in REGISTRY.values():
        if wanted == entry.name or (entry.by_repository and wanted == plain_name(entry.source)):
            return entry
    return None


def stamp_name(embedding: Mapping[str, Any]) -> str | None:
    """STAMP's name for the encoder and pooling of a recipe's embedding, or None if STAMP has no such extractor."""
    if embedding.get("encoder") == "conch":  # the manual's example of an encoder from another package
        return "conch"
    for entry in REGISTRY.values():
        if entry.source == embedding.get("encoder"):
            return entry.stamp.get(embedding.get("pooling", ""))
    return None


def plain_name(name: str) -> str:
    return name.lower().replace("_", "-")

"""How a score was made, as far as its run recorded that. It names no patient and no slide."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from featcache_stats.clinical.tables import read_table
from featcache_stats.common.run_files import METRICS, SETTINGS, SLIDES, read_json, read_manifest

TRAINING = "training.json"  # beside scores that are not one run's
_OPTIONS = (
    "head", "preset", "folds", "repeats", "seed", "split_by_site", "split_file", "finetune", "freeze", "min_focus",
    "min_coverage", "min_tissue", "min_selector", "max_pen", "drop_edge",
)  # fmt: skip


@dataclass(frozen=True)
class Training:
    recipes: tuple[dict[str, Any], ...]  # of each set of features: its `embedding` and `sampling`
    options: dict[str, Any]
    loss: str
    schedules: tuple[dict[str, Any], ...]  # the settings that each split chose among
    splits: int
    heads_by_split: tuple[str, ...]
    max_patches: int | None = None
    patients: int = 0
    slides: int = 0
    patches: int = 0
    software: dict[str, str] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)  # the mean weight of each head, where a model has several
    runs: tuple[str, ...] = ()  # that each split chose among, for a study's chosen scores

    @classmethod
    def read(cls, run: Path | None) -> "Training | None":
        if run is not None and (run / TRAINING).is_file():
            try:
                return TypeAdapter(cls).validate_json((run / TRAINING).read_bytes())
            except ValidationError:
                return None  # another tool's file of that name
        if run is None or not all((run / name).is_file() for name in (SETTINGS, METRICS, SLIDES)):
            return None
        manifest = read_manifest(run)
        if "recipe" not in manifest:
            return None
        metrics = read_json(run / METRICS)
        slides = read_table(run / SLIDES)
        options = {name: manifest["options"].get(name) for name in _OPTIONS}
        shares: dict[str, float] = {}
        for member in metrics.get("members", ()):
            name = member["head"].partition(" (")[0]
            shares[name] = shares.get(name, 0) + member["share"]
        return cls(
            recipes=(manifest["recipe"], *manifest.get("other_recipes", ())),
            options=options,
            loss=manifest["loss"],
            schedules=tuple(manifest["schedules"]),
            splits=manifest["splits"],
            heads_by_split=(options["head"],) * manifest["splits"],
            max_patches=manifest.get("max_patches"),
            patients=slides.text("patient_id").nunique(),
            slides=len(slides.cells),
            patches=int(slides.numbers("patches").sum()),
            software={"featcache": metrics["featcache_version"], **metrics.get("software", {})},
            shares=shares if len(shares) > 1 else {},
        )

    def to_json(self) -> bytes:
        return TypeAdapter(Training).dump_json(self, indent=1)

    @property
    def heads(self) -> dict[str, int]:
        """How many splits used each."""
        return dict(Counter(self.heads_by_split).most_common())

    @property
    def encoders(self) -> list[str]:
        return list(dict.fromkeys(str(recipe["embedding"].get("encoder")) for recipe in self.recipes))

    @property
    def summary(self) -> str:
        """The encoder and the head, as a phrase."""
        head = f"the {next(iter(self.heads))} head"
        if self.shares:
            head += f", which combines {', '.join(f'{name} ({share:.0%})' for name, share in self.shares.items())}"
        if len(self.heads) > 1:
            counts = ", ".join(f"{name} in {count}" for name, count in self.heads.items())
            head = f"the head that each split chose on its validation patients ({counts})"
        tuned = ", fine-tuned," if self.options["finetune"] else ""
        encoders = f"encoder{'s' * (len(self.encoders) > 1)} {' and '.join(self.encoders)}"
        among = f", from the best of {len(self.runs)} runs in each split" * bool(self.runs)
        return f"the {encoders}{tuned} and {head}{among}"

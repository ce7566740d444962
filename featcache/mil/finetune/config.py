"""Whether and how the encoder is trained along with the head."""

from dataclasses import dataclass
from typing import Literal

from featcache.mil.training.presets import Preset

FinetuneMethod = Literal["end-to-end", "patch", "gdmil"]
Augment = Literal["auto", "on", "off"]

_END_TO_END = {
    "batch_size": 8, "patches": 8, "validation_patches": 32, "learning_rate": 1e-4, "cosine": True,
    "epoch_steps": 20, "epochs": 20, "patience": 4, "l2": 0.0,
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class FinetuneConfig:
    """The fields mean what the options of the same names do."""

    finetune: FinetuneMethod | None = None
    freeze: bool = False
    tuned_stages: int = 1
    encoder_rate: float | None = None
    patch_epochs: int = 8
    score_threshold: float = 0.6
    augment: Augment = "auto"

    @property
    def augments_pixels(self) -> bool:
        """Whether the encoder trains on augmented pixels."""
        usual = self.finetune == "end-to-end" and not self.freeze
        return usual if self.augment == "auto" else self.augment == "on"

    def adapt(self, preset: Preset) -> Preset:
        """Change how a preset trains the head, to suit the way in which its features are made."""
        config = dict(preset.config)
        if self.finetune == "end-to-end":
            # Tuning an encoder is too slow for a search that nobody asked for, so it takes the paper's own values.
            papers_own = {name: choices[0] for name, choices in preset.search.items()}
            config = {"l1": 0.0, **config, **papers_own, **_END_TO_END, "augment": self.augments_pixels}
            if self.encoder_rate:
                config["encoder_rate"] = self.encoder_rate
            return Preset(preset.options, config)
        if self.finetune:
            config["augment"] = False  # the head gets features that the tuned encoder made once
        elif self.augment != "auto":
            config["augment"] = self.augment == "on"
        return Preset(preset.options, config, preset.search)

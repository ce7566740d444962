"""The options of `fit-mil` that concern fine-tuning."""

from dataclasses import dataclass
from typing import Any, Literal

from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Options, flag_name, option


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(Options):
    finetune: Literal["end-to-end", "patch", "gdmil"] | None = option(
        "Also train the encoder, on cached pixels: together with the head (Jiang), on single patches (Chiu), or on "
        "single patches and again on those it gets right (Chiu's GDMIL).",
        None,
    )
    freeze: bool = option("With --finetune, train only the encoder's last stages, which is much faster.", False)
    tuned_stages: int = option("How many of the last stages --freeze trains.", 1, metavar="N", ge=1)
    encoder_rate: float | None = option(
        "The encoder's learning rate.  [default: 3e-7 end to end, otherwise 1e-3]", None, metavar="RATE", gt=0
    )
    patch_epochs: int = option(
        "The most passes over the patches in each round of --finetune patch or gdmil.", 8, metavar="N", ge=1
    )
    score_threshold: float = option(
        "gdmil retrains on the training patches that give their own label more than this probability.",
        0.6,
        metavar="P",
        gt=0,
        lt=1,
    )
    augment: Literal["auto", "on", "off"] = option(
        "Train on augmented patches: cached views, or with --finetune flips and colour jitter. auto is on for --preset "
        "jiang, and for end-to-end without --freeze.",
        "auto",
    )
    encoder: Any = option(
        "The folder (or, from Python, the module) of the encoder to tune, if the features came from one.",
        None,
        metavar="FOLDER",
        path=True,
    )

    def check_finetuning(self, *, has_label: bool) -> None:
        if self.finetune in ("patch", "gdmil") and not has_label:
            raise UsageError(f"--finetune {self.finetune} needs a --label; for this outcome use --finetune end-to-end")
        for name in ("freeze", "encoder_rate", "encoder"):
            if getattr(self, name) not in (None, False) and not self.finetune:
                raise UsageError(f"{flag_name(name)} needs --finetune")
        if self.tuned_stages != 1 and not self.freeze:
            raise UsageError("--tuned-stages needs --freeze")

    @property
    def augments(self) -> bool:
        """Whether the encoder trains on augmented pixels."""
        usual = self.finetune == "end-to-end" and not self.freeze
        return usual if self.augment == "auto" else self.augment == "on"

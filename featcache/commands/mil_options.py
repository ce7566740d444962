"""The groups of options that fit-mil, predict and heatmap are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from featcache.commands.options import CacheOptions
from featcache.mil.data.rules import SlideRules
from featcache.mil.finetune.config import Augment, FinetuneConfig, FinetuneMethod
from featcache.mil.training.parameters import SplitCounts
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, argument, flag_name, option
from featcache_stats.options import TableOptions

if TYPE_CHECKING:
    from featcache.mil.runs import slide_choice
    from featcache_stats.clinical import patients
else:
    slide_choice = deferred("featcache.mil.runs.slide_choice")
    patients = deferred("featcache_stats.clinical.patients")


@dataclass(frozen=True, kw_only=True)
class LeaveOutOptions(Options):
    leave_out: Sequence[str] = option(
        "A slide to treat as absent from the cache, in this call alone.",
        (),
        metavar="SLIDE_ID",
    )


@dataclass(frozen=True, kw_only=True)
class SlideOptions(LeaveOutOptions, TableOptions):
    include_slides: Sequence[str] = option(
        "Add TCGA's frozen or normal slides, or all; or take only the slides whose ids match a pattern such as '*-HE'.",
        (),
        metavar="KIND|PATTERN",
    )
    exclude_slides: Sequence[str] = option(
        "Leave out a slide by its id, by a pattern, or by its kind: diagnostic, frozen or normal.",
        (),
        metavar="KIND|PATTERN",
    )


@dataclass(frozen=True, kw_only=True)
class MachineOptions(Options):
    device: str = option("auto, cpu, cuda, cuda:N or mps.", "auto")
    memory: float = option("Features past this many GB are streamed from a scratch file.", 4.0, metavar="GB", gt=0)


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(Options):
    min_focus: float | None = option("Keep the patches whose focus is above this (Chiu: 50).", None, metavar="X", ge=0)
    min_coverage: float | None = option(
        "Keep the patches whose cell coverage is above this (Chiu: 0.2).", None, metavar="X", ge=0, lt=1
    )
    min_tissue: float | None = option(
        "Keep the patches whose share of tissue is above this.", None, metavar="X", ge=0, lt=1
    )
    min_selector: float | None = option(
        "Keep the patches whose selector score is above this.", None, metavar="X", ge=0, lt=1
    )
    max_pen: float | None = option(
        "Keep the patches whose share of pen is at most this.", None, metavar="X", ge=0, le=1
    )
    drop_edge: float | None = option(
        "Drop this share of each slide's patches, those nearest the tissue's edge (Chiu: 0.15).",
        None,
        metavar="X",
        ge=0,
        lt=1,
    )
    with_pixels: bool = option("Keep only the patches whose pixels are cached, as --finetune does.", False)
    spatial_order: bool = option("Give transmil the patches row by row, rather than shuffled.", False)


@dataclass(frozen=True, kw_only=True)
class SplitOptions(SplitCounts):
    split_by_site: bool = option("Keep each site's patients on one side of every split.", False)
    site: str | None = option("The column of sites; implies --split-by-site.", None, metavar="COL")
    split_file: Any = option(
        "Your own splits: a table of patients with a fold, or with a role and a split; or the split file or folder of "
        "CLAM, SurvPath or Patho-Bench.",
        None,
        metavar="FILE",
        path=True,
    )


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(Options):
    finetune: FinetuneMethod | None = option(
        "Also train the encoder, on cached pixels: together with the head (Jiang), on single patches (Chiu), or on "
        "single patches and again on those it gets right, if that validates better (Chiu's GDMIL).",
        None,
    )
    freeze: bool = option("With --finetune, train only the encoder's last stages, which is much faster.", False)
    tuned_stages: int = option(
        "How many of the last stages --freeze trains.", FinetuneConfig.tuned_stages, metavar="N", ge=1
    )
    encoder_rate: float | None = option(
        "The encoder's learning rate.  [default: 3e-7 end to end, otherwise 1e-3]", None, metavar="RATE", gt=0
    )
    patch_epochs: int = option(
        "The most passes over the patches in each round of --finetune patch or gdmil.",
        FinetuneConfig.patch_epochs,
        metavar="N",
        ge=1,
    )
    score_threshold: float = option(
        "gdmil retrains on the training patches that give their own label more than this probability.",
        FinetuneConfig.score_threshold,
        metavar="P",
        gt=0,
        lt=1,
    )
    augment: Augment = option(
        "Train on augmented patches: cached views, or with --finetune flips and colour jitter. auto is on for --preset "
        "jiang, and for end-to-end without --freeze.",
        FinetuneConfig.augment,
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
        if self.tuned_stages != FinetuneConfig.tuned_stages and not self.freeze:
            raise UsageError("--tuned-stages needs --freeze")


@dataclass(frozen=True)
class _RunArgument(Options):
    run: Location = argument("A folder written by fit-mil or package.", metavar="RUN|MODEL", path=True)


@dataclass(frozen=True, kw_only=True)
class ApplyOptions(SlideOptions, MachineOptions, CacheOptions, _RunArgument):
    shared_ids: Literal["auto", "same", "different"] = option(
        "Whether a patient with new slides but a training patient's id is that patient. auto says same, unless the "
        "id is a bare number and the cache has none of the training slides.",
        "auto",
    )
    head: Any = option(
        "For a run with a head of your own: that head again, since a run names no code to run.",
        None,
        metavar="MODULE:CLASS",
    )
    encoder: Any = option(
        "For a fine-tuned run whose encoder came from a folder (or, from Python, a module): that encoder.",
        None,
        metavar="FOLDER",
        path=True,
    )

    def __post_init__(self) -> None:
        if not self.table and (self.where or self.id):
            raise UsageError("--where and --id need a --table")

    def read_choice(self) -> "slide_choice.SlideChoice":
        """Read the table, if there is one."""
        return slide_choice.SlideChoice(
            table=patients.read_patients(self) if self.table else None,
            where=self.where,
            rules=SlideRules(include_slides=self.include_slides, exclude_slides=self.exclude_slides),
            leave_out=self.leave_out,
            shared_ids=self.shared_ids,
        )

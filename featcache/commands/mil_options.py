"""The groups of options that fit-mil, predict and heatmap are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from featcache.cache.options import CacheOptions
from featcache.mil.training.config import TrainingConfig
from featcache_stats.api import TableOptions
from featcache_stats.common.options import Location, Options, argument, option


@dataclass(frozen=True, kw_only=True)
class SlideOptions(TableOptions):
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
class ScheduleOptions(Options):
    """Each is None where the preset or the head is to decide."""

    epochs: int | None = option(
        f"The most epochs of a split; usually {TrainingConfig.epochs}.", None, metavar="N", ge=1
    )
    patience: int | None = option(
        f"Stop after this many epochs without a better validation; usually {TrainingConfig.patience}.",
        None,
        metavar="N",
        ge=1,
    )
    batch_size: int | None = option(
        f"Patients in a step; usually {TrainingConfig.batch_size}.", None, metavar="N", ge=1
    )
    patches: int | None = option(
        f"Patches of each patient in a step; usually {TrainingConfig.patches}, and 0 is all.", None, metavar="N", ge=0
    )
    hidden: int | None = option("Hidden units; a multiple of 4.", None, metavar="N", ge=4, le=4096, multiple_of=4)
    learning_rate: float | None = option(
        f"The head's learning rate; usually {TrainingConfig.learning_rate}.", None, metavar="RATE", gt=0
    )
    l1: float | None = option("An L1 penalty on the head's weights.", None, metavar="X", ge=0)
    l2: float | None = option("An L2 penalty on the head's weights.", None, metavar="X", ge=0)
    dropout: float | None = option("Dropout before the head's last layer.", None, metavar="P", ge=0, lt=1)


@dataclass(frozen=True, kw_only=True)
class SplitOptions(Options):
    repeats: int | None = option("Times that each patient is tested.  [default: 8]", None, metavar="N", ge=1, le=1000)
    folds: int | None = option(
        "Folds in a repeat: one tests, one validates, the rest train.  [default: 4]", None, metavar="N", ge=3, le=100
    )
    split_by_site: bool = option("Keep each site's patients on one side of every split.", False)
    site: str | None = option("The column of sites, if not TCGA's; implies --split-by-site.", None, metavar="COL")
    split_file: Any = option(
        "Your own splits: a table of patients with a fold, or with a role and a split.", None, metavar="FILE", path=True
    )
    seed: int = option("Decides the splits and the training.", 0, ge=0)


@dataclass(frozen=True)
class _RunArgument(Options):
    run: Location = argument("A folder written by fit-mil.", path=True)


@dataclass(frozen=True, kw_only=True)
class ApplyOptions(MachineOptions, CacheOptions, _RunArgument):
    shared_ids: Literal["auto", "same", "different"] = option(
        "Whether a patient with new slides but a training patient's id is that patient. auto says same, unless the "
        "id is a bare number and the cache has none of the training slides.",
        "auto",
    )
    encoder: Any = option(
        "For a fine-tuned run whose encoder came from a folder (or, from Python, a module): that encoder.",
        None,
        metavar="FOLDER",
        path=True,
    )

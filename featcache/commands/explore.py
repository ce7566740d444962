"""The explore command."""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featcache.cache.store import Cache
from featcache.commands.heatmap import explain_run
from featcache.commands.mil_options import ApplyOptions
from featcache.mil.data.rules import PatchRules, SlideRules
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError, counted, examples
from featcache_stats.common.options import Location, command, option
from featcache_stats.common.results import Result
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    import pandas as pd

    from featcache.mil.data import cohort as cohorts
    from featcache.mil.explain.slide_map import SiteSignal
    from featcache.viewer import cohort_page, colourings, exploration, slide_files
    from featcache_stats.clinical import patients as clinical
else:
    cohorts = deferred("featcache.mil.data.cohort")
    cohort_page = deferred("featcache.viewer.cohort_page")
    colourings = deferred("featcache.viewer.colourings")
    exploration = deferred("featcache.viewer.exploration")
    slide_files = deferred("featcache.viewer.slide_files")
    clinical = deferred("featcache_stats.clinical.patients")


@dataclass(frozen=True, kw_only=True)
class ExploreOptions(ApplyOptions):
    run: Location | None = option(  # type: ignore[assignment]
        "A run whose scores to show. Slides and patches are then chosen as it chose them.",
        None,
        metavar="RUN",
        path=True,
    )
    out: Location = option("The folder to write.", metavar="DIR", path=True)
    slides: Sequence[Location] = option(
        "The slides' files, for pictures of patches whose pixels are not cached: a file, a folder or a manifest.",
        (),
        metavar="SLIDES",
        path=True,
    )
    site: str | None = option("The column of sites, if barcodes or a usual name do not give them.", None, metavar="COL")
    colour_by: Sequence[str] = option(
        "A column to colour the map by; by default, each that puts patients into groups.", (), metavar="COL"
    )
    morphologies: int = option("How many clusters of patches to make.", 12, metavar="N", ge=2, le=50)
    seed: int = option("Decides the sample, the clusters and the map.", 0, metavar="N", ge=0, lt=2**32)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.table and (self.site or self.colour_by):
            raise UsageError("--site and --colour-by need a --table")


@dataclass(frozen=True, kw_only=True)
class Exploration(Result):
    """A cohort's page, and the tables behind it."""

    page: Path
    patient_count: int
    slide_count: int
    site_signal: "SiteSignal | None"  # None without two sites of five patients
    left_out: tuple[str, ...]
    tables: InitVar[Sequence["pd.DataFrame"]]  # no field, since --json prints those

    def __post_init__(self, tables: Sequence["pd.DataFrame"]) -> None:
        vars(self)["_tables"] = tables

    @property
    def slides(self) -> "pd.DataFrame":
        """A row a slide: its patient, site, scale and place on the map, and with a run the patient's score."""
        return vars(self)["_tables"][0].set_index("slide_id")

    @property
    def morphologies(self) -> "pd.DataFrame":
        """A row a cluster: its mean share, how many patients have it, and with a run its patches' mean score."""
        return vars(self)["_tables"][1].set_index("morphology")

    @property
    def shares(self) -> "pd.DataFrame":
        """A row a patient, and a column a cluster."""
        return vars(self)["_tables"][2].set_index("patient_id")

    def to_frame(self) -> "pd.DataFrame":
        """Return the `morphologies`."""
        return self.morphologies

    def __str__(self) -> str:
        cohort = f"{counted(self.slide_count, 'slide')} of {counted(self.patient_count, 'patient')}"
        lines = [f"{cohort}, with {counted(len(self.morphologies), 'cluster')} of patches"]
        if signal := self.site_signal:
            lines.append(
                f"The features alone name the site {signal.balanced_accuracy:.0%} of the time, where chance gives "
                f"{1 / signal.sites:.0%} ({signal.sites} sites, mean AUC {signal.auc:.2f})"
            )
        return "\n  ".join([*lines, *map(spelled, self.left_out), f"Page: {self.page}"])


@command(ExploreOptions)
def explore(options: ExploreOptions) -> Exploration:
    """Write one offline page about a cohort: a map of its slides, and its patches' morphologies.

    It shows how well the features alone tell the site and, given a run, which patches score high and low. It works
    from a sample of each slide's patches. It is descriptive, and tests nothing.

    Returns
    -------
    Exploration
        The path of the `page`, its `site_signal`, and the tables `slides`, `morphologies` and `shares`.

    Examples
    --------
    >>> import featcache
    >>> from featcache.synthetic.features import example_cache
    >>> featcache.explore(example_cache("cache"), morphologies=4, out="cohort").shares.shape
    (3, 4)
    """
    out = Path(options.out)
    cohort_page.check_folder(out)
    explained = explain_run(options, scratch=out) if options.run else None
    if explained:
        feature_set = explained.feature_set
        table = explained.choice.table
        cohort = explained.cohort()
    else:
        feature_set = Cache(options.cache).open_set(options.features)
        table = clinical.read_patients(options) if options.table else None
        records = cohorts.cached_records(feature_set, options.leave_out)
        rules = SlideRules(include_slides=options.include_slides, exclude_slides=options.exclude_slides)
        rules.check(records)
        cohort = cohorts.gather(feature_set, records, table, rules, PatchRules())
    patients = list(cohort.patients.values())
    table = table and table.only(cohort.patients)
    columns = colourings.table_columns(table, options.colour_by)
    sites = exploration.sites_of(list(cohort.patients), table, options.site)
    files = slide_files.match_slides(options.slides, (slide.record for slide in cohorts.slides_of(patients)))
    findings = exploration.explore_cohort(
        feature_set, patients, sites, explained, clusters=options.morphologies, seed=options.seed
    )
    left_out = [
        f"Left out, {counted(len(names), noun)}: {reason} ({examples(names, 2)})"
        for noun, exclusions in (("slide", cohort.excluded_slides), ("patient", cohort.excluded_patients))
        for reason, names in exclusions.items()
    ]
    cohort_page.write_folder(out, findings, columns, files, left_out)
    return Exploration(
        page=out / cohort_page.PAGE,
        patient_count=len(patients),
        slide_count=len(findings.slides),
        site_signal=findings.site_signal,
        left_out=tuple(left_out),
        tables=cohort_page.tables_of(findings),
    )

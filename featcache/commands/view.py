"""The view command."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import InitVar, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from featcache.commands.heatmap import explain_run
from featcache.commands.mil_options import ApplyOptions
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import counted, require_extra
from featcache_stats.common.options import Location, command, option
from featcache_stats.common.results import Result, frame_of

if TYPE_CHECKING:
    import pandas as pd

    from featcache.mil.runs import heatmaps
    from featcache.viewer import scenes, server, slide_files
else:
    heatmaps = deferred("featcache.mil.runs.heatmaps")
    scenes = deferred("featcache.viewer.scenes")
    server = deferred("featcache.viewer.server")
    slide_files = deferred("featcache.viewer.slide_files")


@dataclass(frozen=True, kw_only=True)
class ViewOptions(ApplyOptions):
    slides: Sequence[Location] = option(
        "The slides' files: a file, a folder or a manifest. A slide without one is shown as its cached thumbnail.",
        (),
        metavar="SLIDES",
        path=True,
    )
    port: int = option("The port on 127.0.0.1; 0 takes a free one.", 0, metavar="N", ge=0, le=65535)


@dataclass(frozen=True)
class ViewedSlide:
    slide_id: str
    patient_id: str
    score: float | None  # the patient's
    missing: str | None  # why its file is not shown


@dataclass(frozen=True)
class Viewer(Result):
    """A running viewer. It stops on `close()`, at the end of a `with` block, or when the program ends."""

    url: str
    slides: tuple[ViewedSlide, ...]
    running: InitVar["server.ViewerServer"]  # no field, since --json prints those

    def __post_init__(self, running: "server.ViewerServer") -> None:
        vars(self)["_server"] = running

    def wait(self) -> None:
        """Serve until Ctrl-C, and then stop."""
        with self, suppress(KeyboardInterrupt):
            vars(self)["_server"].stopped.wait()

    def close(self) -> None:
        """Stop serving, and close the slides."""
        vars(self)["_server"].stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each slide, in the order of the viewer's list."""
        return frame_of(ViewedSlide, self.slides)

    def __str__(self) -> str:
        missing = sum(slide.missing is not None for slide in self.slides)
        thumbnails = f" ({missing:,} missing, and shown from the cache)" if missing else ""
        return f"Showing {counted(len(self.slides), 'slide')}{thumbnails} at\n  {self.url}"


@command(ViewOptions)
def view(options: ViewOptions) -> Viewer:
    """Show slides in a browser, at any zoom, under a run's scores.

    It listens on 127.0.0.1 only, and answers only requests that carry the token of the address that it prints. The
    command serves until Ctrl-C. It needs the extra "viewer".

    Returns
    -------
    Viewer
        It serves at its `url` in the background, until `close()` or the end of a `with` block.

    Examples
    --------
    >>> import featcache, pandas as pd
    >>> from featcache.synthetic.features import example_cache
    >>> cache = example_cache("cache", slides=16)
    >>> table = pd.DataFrame({"patient_id": [f"slide-{number}" for number in range(1, 17)], "idh": [0, 1] * 8})
    >>> run = featcache.fit_mil(cache, table=table, label="idh", head="mean", repeats=1, out="run")
    >>> with featcache.view("run", cache) as viewer:
    ...     viewer.url.startswith("http://127.0.0.1:")
    True
    """
    require_extra("bokeh", extra="viewer", purpose="view")
    explained = explain_run(options, scratch=Path(tempfile.gettempdir()))
    subjects = heatmaps.slides_to_map(explained, None)
    files = slide_files.match_slides(options.slides, (subject.slide.record for subject in subjects))
    shown = scenes.Scenes(explained, subjects, files)
    slides = tuple(
        ViewedSlide(subject.slide.id, subject.patient, subject.score, files.missing.get(subject.slide.id))
        for subject in shown.subjects
    )
    running = server.ViewerServer(shown, options.port)
    return Viewer(running.url, slides, running)

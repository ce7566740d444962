"""The doctor command: what this installation can do, and how to get what it lacks."""

import platform
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from featcache.commands.extract import extract
from featcache_stats import __version__
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import FeatcacheError, install_advice
from featcache_stats.common.options import Options, command
from featcache_stats.common.results import Result, frame_of

if TYPE_CHECKING:
    import tempfile
    from importlib import metadata

    import pandas as pd
    import torch

    from featcache.encoders import devices, download, registry
    from featcache.synthetic import slides, tissue
else:
    tempfile = deferred("tempfile")
    metadata = deferred("importlib.metadata")
    torch = deferred("torch")
    devices = deferred("featcache.encoders.devices")
    download = deferred("featcache.encoders.download")
    registry = deferred("featcache.encoders.registry")
    slides = deferred("featcache.synthetic.slides")
    tissue = deferred("featcache.synthetic.tissue")

_LIBRARIES = ("torch", "timm", "zarr", "numpy", "numba", "pandas", "statsmodels", "scikit-learn")
# For each extra, the package that shows it to be installed, and what it is for.
EXTRAS = {
    "cuda13": ("nvidia-nvimgcodec-cu13", "decoding on a GPU with CUDA 13"),
    "cuda12": ("nvidia-nvimgcodec-cu12", "decoding on a GPU with CUDA 12"),
    "transformers": ("transformers", "encoders such as Phikon"),
    "cluster": ("distributed", "--scheduler"),
    "s3": ("s3fs", "a cache in object storage"),
    "anndata": ("anndata", "a set's to_anndata"),
    "viewer": ("bokeh", "featcache view"),
}


@dataclass(frozen=True)
class DoctorOptions(Options):
    pass


@dataclass(frozen=True)
class Check:
    """One part of the installation."""

    subject: str
    status: Literal["ok", "absent", "broken"]  # what is absent is optional
    detail: str


@dataclass(frozen=True)
class Checkup(Result):
    """What `doctor` found."""

    checks: tuple[Check, ...]
    versions: dict[str, str]

    @property
    def broken(self) -> bool:
        return any(check.status == "broken" for check in self.checks)

    def __str__(self) -> str:
        lines = [f"{check.subject:<20}{check.status:<8}{check.detail}" for check in self.checks]
        return "\n".join([*lines, "", ", ".join(f"{name} {version}" for name, version in self.versions.items())])

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each check."""
        return frame_of(Check, self.checks)


def _check_gpus() -> Check:
    chosen = devices.choose_devices("auto")
    if chosen[0].type == "cpu":
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
        return Check("GPU", "absent", f"torch, {build}, finds none; the CPU is used")
    try:
        for device in chosen:
            torch.ones(8, device=device).sum().item()
    except RuntimeError as error:
        return Check("GPU", "broken", f"{str(error).splitlines()[0]}; install the torch that suits the driver")
    names = [torch.cuda.get_device_name(device) if device.type == "cuda" else "Apple MPS" for device in chosen]
    return Check("GPU", "ok", ", ".join(names))


def _check_reader(reader: Literal["tiff", "openslide", "cucim"], slide: Path) -> Check:
    subject = f"reader {reader}"
    if reader == "cucim" and not find_spec(reader):
        return Check(subject, "absent", "for --reader cucim; it comes with the extra cuda13 or cuda12")
    try:
        failures = extract([slide], cache=slide.with_name(reader), encoder="colors", reader=reader).failures
    except FeatcacheError as error:
        return Check(subject, "broken", str(error))
    return Check(subject, "broken", failures[slide.stem]) if failures else Check(subject, "ok", "read a test slide")


def _check_readers() -> list[Check]:
    """Extract a small synthetic slide with each reader."""
    with tempfile.TemporaryDirectory() as folder:
        slide = slides.write_slide(Path(folder, "test.svs"), tissue.draw_tissue(1000, 1000))
        return [_check_reader(reader, slide) for reader in ("tiff", "openslide", "cucim")]


def _check_weights() -> Check:
    names = [name for name, entry in registry.REGISTRY.items() if download.is_on_disk(entry)]
    if "resnet18" in names:
        return Check("weights", "ok", ", ".join(names))
    return Check("weights", "absent", "resnet18 is fetched on first use, or by: featcache encoders --download resnet18")


def _check_extra(extra: str, package: str, purpose: str) -> Check:
    try:
        return Check(f"extra {extra}", "ok", f"{package} {metadata.version(package)}")
    except metadata.PackageNotFoundError:
        return Check(f"extra {extra}", "absent", f"for {purpose}, {install_advice(extra)}")


@command(DoctorOptions)
def doctor(options: DoctorOptions) -> Checkup:
    """Check the GPU, the slide readers, the weights and the extras, and list versions. No network is used.

    Returns
    -------
    Checkup
        `checks` or `to_frame()` has the status of each part, and `versions` those of the main libraries.

    Examples
    --------
    >>> import featcache
    >>> featcache.doctor().to_frame().set_index("subject").loc["reader tiff", "status"]
    'ok'
    """
    checks = [Check("CPUs", "ok", f"{usable_cpus()} usable"), _check_gpus(), *_check_readers(), _check_weights()]
    checks += [_check_extra(extra, package, purpose) for extra, (package, purpose) in EXTRAS.items()]
    versions = {"featcache": __version__, "Python": platform.python_version()}
    return Checkup(tuple(checks), versions | {name: metadata.version(name) for name in _LIBRARIES})

"""The doctor command: what this installation can do, and how to get what it lacks."""

import platform
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from featcache_stats import __version__
from featcache_stats.common.errors import FeatcacheError, install_advice
from featcache_stats.common.options import Options, command

_LIBRARIES = ("torch", "timm", "zarr", "numpy", "numba", "pandas", "lifelines", "statsmodels", "scikit-learn")
_EXTRAS = {
    "transformers": ("transformers", "encoders such as Phikon"),
    "cluster": ("distributed", "--scheduler"),
    "s3": ("s3fs", "a cache in object storage"),
}


@dataclass(frozen=True)
class DoctorOptions(Options):
    pass


@dataclass(frozen=True)
class Check:
    subject: str
    status: Literal["ok", "absent", "broken"]  # what is absent is optional
    detail: str


@dataclass(frozen=True)
class Checkup:
    checks: tuple[Check, ...]
    versions: dict[str, str]


def _devices() -> Check:
    import torch

    from featcache.encoders.devices import choose_devices

    devices = choose_devices("auto")
    if devices[0].type == "cpu":
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
        return Check("GPU", "absent", f"torch, {build}, finds none; the CPU is used")
    try:
        for device in devices:
            torch.ones(8, device=device).sum().item()
    except RuntimeError as error:
        return Check("GPU", "broken", f"{str(error).splitlines()[0]}; install the torch that suits the driver")
    names = [torch.cuda.get_device_name(each) if each.type == "cuda" else "Apple MPS" for each in devices]
    return Check("GPU", "ok", ", ".join(names))


def _readers() -> list[Check]:
    """Extract a small synthetic slide with each reader."""
    import tempfile
    from pathlib import Path

    from featcache.commands.extract import extract
    from featcache.synthetic.slides import write_slide
    from featcache.synthetic.tissue import draw_tissue

    checks = []
    with tempfile.TemporaryDirectory() as folder:
        slide = write_slide(Path(folder, "test.svs"), draw_tissue(1000, 1000))
        for reader in ("tiff", "openslide", "cucim"):
            if reader == "cucim" and not find_spec(reader):
                checks.append(Check("reader cucim", "absent", f"for decoding on a GPU, {install_advice('cuda13')}"))
                continue
            try:
                faults = [
                    *extract([slide], cache=Path(folder, reader), encoder="colors", reader=reader).failures.values()
                ]
            except FeatcacheError as error:
                faults = [str(error)]
            checks.append(
                Check(f"reader {reader}", *(("broken", faults[0]) if faults else ("ok", "read a test slide")))
            )
    return checks


def _weights() -> Check:
    from featcache.encoders.download import is_on_disk
    from featcache.encoders.registry import REGISTRY

    names = [name for name, entry in REGISTRY.items() if is_on_disk(entry)]
    if "resnet18" in names:
        return Check("weights", "ok", ", ".join(names))
    return Check("weights", "absent", "resnet18 is fetched on first use, or by: featcache encoders --download resnet18")


@command(DoctorOptions)
def doctor(options: DoctorOptions) -> Checkup:
    """Check the GPU, the slide readers, the weights and the extras, and list versions. No network is used."""
    from importlib.metadata import version

    from featcache_stats.common.cpus import usable_cpus

    checks = [Check("CPUs", "ok", f"{usable_cpus()} usable"), _devices(), *_readers(), _weights()]
    for extra, (module, purpose) in _EXTRAS.items():
        present = find_spec(module) is not None
        detail = f"{module} {version(module)}" if present else f"for {purpose}, {install_advice(extra)}"
        checks.append(Check(f"extra {extra}", "ok" if present else "absent", detail))
    versions = {"featcache": __version__, "Python": platform.python_version()}
    return Checkup(tuple(checks), versions | {name: version(name) for name in _LIBRARIES})

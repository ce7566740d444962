"""Bad slides, crashes and interruptions."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from featcache.cache import commit
from featcache.cache.store import Cache
from featcache.commands.extract import extract
from featcache.extraction.workers import decoders
from featcache.synthetic.slides import write_slide
from tests.extraction.helpers import colors, expected_colors, slide, stored
from tests.slides.helpers import READERS, corrupt_tile, difference, tissue, write_tiff

# Python imports sitecustomize as it starts, which lets a test plant a fault inside the decoders.
FAULTS = """
import os, signal, time
from pathlib import Path
from featcache.slides import readers

def open_slide(path, reader, real=readers.open_slide):
    if path.stem == "doomed" or (path.stem, reader) == ("fragile", "tiff"):
        os.kill(os.getpid(), signal.SIGKILL)
    if path.stem == "stuck":
        path.with_suffix(".pid").write_text(str(os.getpid()))
        time.sleep(60)
    return real(path, reader)

readers.open_slide = open_slide
"""


@pytest.fixture
def faults(tmp_path, monkeypatch):
    (tmp_path / "faults").mkdir()
    (tmp_path / "faults" / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.syspath_prepend(tmp_path / "faults")
    decoders._close_idle()
    yield tmp_path / "faults"
    decoders._close_idle()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_bad_slides_are_named_and_the_rest_go_on(tmp_path, cli):
    folder = tmp_path / "Jane Doe"
    slide(folder / "good.svs")
    slide(folder / "none.svs", 1, mpp=None)
    slide(folder / "zero.svs", 2, mpp=0)
    slide(folder / "huge.svs", 3, mpp=1000)
    slide(folder / "coarse.svs", 4, mpp=1.0)
    write_tiff(folder / "dpi.tif", tissue(), mpp=25_400 / 72)
    write_tiff(folder / "oblong.tif", tissue(), resolution=(20_000, 40_000))
    write_slide(folder / "blank.svs", tissue(fill=0))
    write_slide(folder / "tiny.svs", tissue(60, 60))
    (folder / "cut.svs").write_bytes((folder / "good.svs").read_bytes()[:30_000])
    (folder / "text.ndpi").write_text("404 Not Found")
    (folder / "empty.tif").touch()
    call = "extract", folder, "--cache", tmp_path / "cache", "--encoder", "colors", "--mpp", 0.5, "--workers", 1
    result = cli(*call, status=1)
    causes = dict.fromkeys(("none", "zero", "huge", "dpi"), "--slide-mpp") | {
        "coarse": "not upsampled",
        "oblong": "not square",
        "blank": "blank",
        "tiny": "smaller than one patch",
        "cut": "cut short",
        "text": "any known format",
        "empty": "any known format",
    }
    features = Cache(tmp_path / "cache").open_set()
    assert list(features.records()) == ["good"]
    assert features.failures().keys() == causes.keys()
    for slide_id, cause in features.failures().items():
        assert causes[slide_id] in cause
        assert f"{slide_id} failed: {cause}" in result.stderr
    assert "1 slide (20 patches)" in result.stdout
    assert "11 failed" in result.stdout
    assert not any(b"Jane" in file.read_bytes() for file in (tmp_path / "cache").rglob("*") if file.is_file())
    cli(*call, "--slide-mpp", 0.5, "--max-failures", 7)
    assert len(features.records()) == 5
    assert len(features.failures()) == 7


def test_real_files_of_every_kind(tmp_path, shared_data):
    slides = shared_data / "slides"
    paths = [path for path in slides.iterdir() if not path.name.startswith("TCGA")]
    failures = colors(paths, tmp_path, slide_mpp=0.5, patch_size=64).failures
    causes = {
        "boxes": "label mask",
        "dicom_camelyon_jpeg": "coarser",
        "panimg-no_dzi": "label mask",
        "test3-DAPI-2-(387)": "fluorescence",
    }
    assert failures.keys() == causes.keys()
    assert all(causes[slide_id] in cause for slide_id, cause in failures.items())
    colors(slides / "dicom_camelyon_jpeg", tmp_path, mpp=29, patch_size=32, name="overview")
    group = stored(tmp_path, "dicom_camelyon_jpeg", "overview")
    assert 0.2 < len(group["coords"][:]) / (36 * 22) < 0.55  # two sections on tinted glass
    assert difference(group["features"][:], expected_colors(next(slides.glob("dicom*/*")), group)).max() < 0.1


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("downsamples", [(1,), (1, 4)])
def test_patches_on_a_corrupt_tile_are_left_out_and_counted(tmp_path, reader, downsamples):
    sound, path = (slide(tmp_path / name, downsamples=downsamples) for name in ("sound.svs", "a.svs"))
    corrupt_tile(path, 6)
    result = colors(path, tmp_path / "cache", reader=reader, keep_pixels="all", batch_size=2)
    group = stored(tmp_path / "cache", "a")
    assert result.unreadable == {"a": 4}
    assert group.attrs["unreadable"] == 4
    assert len(group["coords"][:]) == 16
    assert difference(group["features"][:], expected_colors(sound, group)).max() < 0.1
    pixels = Cache(tmp_path / "cache").open_set().pixels("a").read()
    assert difference(pixels.mean(axis=(1, 2, 3)), group["features"][:].mean(axis=1, dtype=float)).max() < 0.2


def test_a_corrupt_overview_hides_no_tissue(tmp_path):
    path = slide(tmp_path / "a.svs")
    corrupt_tile(path, 0, page=1)
    assert colors(path, tmp_path / "cache").patches == 20


def test_a_slide_that_is_mostly_corrupt_fails(tmp_path):
    path = slide(tmp_path / "a.svs")
    for index in range(10):
        corrupt_tile(path, index, "zeros")
    assert "patches lie on corrupt tiles" in colors(path, tmp_path / "cache").failures["a"]


def test_a_crashing_decoder_costs_at_most_its_slide(tmp_path, faults):
    paths = [slide(tmp_path / f"{name}.svs", seed) for seed, name in enumerate(("a", "doomed", "fragile", "z"))]
    result = colors(paths, tmp_path / "cache")
    readers = {each: record.reader for each, record in Cache(tmp_path / "cache").open_set().records().items()}
    assert readers == {"a": "tiff", "fragile": "openslide", "z": "tiff"}
    assert "the decoder crashed" in result.failures["doomed"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_ends_at_once_and_the_rerun_completes_it(tmp_path, faults, how):
    paths = [slide(tmp_path / f"{name}.svs", seed) for seed, name in enumerate(("a", "stuck"))]
    command = [Path(sys.executable).with_name("featcache"), "extract", *paths, "--cache", tmp_path / "cache"]
    command += ["--encoder", "colors", "--mpp", "0.5", "--workers", "2"]
    with psutil.Popen(
        command,
        env=os.environ | {"PYTHONPATH": str(faults)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(lambda: (tmp_path / "stuck.pid").exists() and (tmp_path / "cache/colors/a/zarr.json").exists())
        children = process.children()
        process.send_signal(how)
        assert b"Traceback" not in process.communicate(timeout=20)[1]
    wait_for(lambda: all(not each.is_running() or each.status() == "zombie" for each in children), 20)
    sys.path.remove(str(faults))
    rerun = colors(paths, tmp_path / "cache")
    assert (rerun.cached, rerun.extracted) == (1, ("stuck",))


def test_a_full_disk_stops_the_run_and_spares_finished_slides(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    paths = [slide(tmp_path / f"{seed}.svs", seed) for seed in range(3)]
    colors(paths[0], tmp_path / "cache")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):  # noqa: PT012
        patch.setattr(commit, "write_array", full)
        colors(paths, tmp_path / "cache")
    assert colors(paths, tmp_path / "cache").extracted == ("1", "2")


def test_features_past_float16_fail_the_slide(tmp_path):
    import torch

    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))
    torch.nn.init.constant_(model[2].weight, 1e6)
    result = extract(slide(tmp_path / "a.svs"), cache=tmp_path / "cache", encoder=model, device="cpu", batch_size=1)
    assert "float16" in result.failures["a"]
    assert not Cache(tmp_path / "cache").sets()[0].records()


@pytest.mark.slow
def test_memory_and_open_files_stay_flat_over_many_slides(tmp_path):
    content, process, usage = write_slide(tmp_path / "a.svs", tissue(448, 448)).read_bytes(), psutil.Process(), []
    for name, count in (("few", 50), ("many", 1000)):
        (tmp_path / name).mkdir()
        for number in range(count):
            (tmp_path / name / f"{number}.svs").write_bytes(content + str(number).encode())
        assert len(colors(tmp_path / name, tmp_path / "cache", name=name).extracted) == count
        usage.append(
            np.sum([(each.memory_info().rss, each.num_fds()) for each in (process, *process.children())], axis=0)
        )
    assert (usage[1] - usage[0] < (60e6, 5)).all()
    assert len(list((tmp_path / "cache" / "many").rglob("*"))) <= 24 * 1000


def test_a_slide_that_is_mostly_taken_for_pen_gets_a_warning(tmp_path, caplog):
    pixels = tissue()
    pixels[:, 448:] = pixels[:, 448:, [1, 0, 1]] // 2
    path = write_slide(tmp_path / "a.svs", pixels)
    assert colors(path, tmp_path / "cache").patches == 8
    assert "looks like pen" in caplog.text
    assert colors(path, tmp_path / "cache", max_pen=1).patches == 20

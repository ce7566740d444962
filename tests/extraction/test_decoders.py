"""How work reaches the decoders, and how their pixels come back."""

import os
import time
from contextlib import closing

import numpy as np
import pytest

from featcache.extraction.pipeline import blocks
from featcache.extraction.plan import Job
from featcache.extraction.workers import decoders as module
from featcache.extraction.workers.decoders import Decoders
from featcache.patches.cutting import Cut
from featcache.patches.sampling import Sampling
from featcache.slides.sources import Source
from tests.extraction.helpers import colors, slide
from tests.slides.helpers import tissue, write_tiff


@pytest.mark.parametrize("seed", range(20))
def test_blocks_hold_every_patch_once_from_the_top_down(seed):
    rng = np.random.default_rng(seed)
    coords = 100 * np.argwhere(rng.random(rng.integers(5, 300, 2)) < rng.uniform(0.2, 1))[:, ::-1]
    wanted = int(rng.integers(1, 17))
    parts = blocks(coords, 100, "tiff", wanted)
    assert np.array_equal(np.sort(np.concatenate(parts)), np.arange(len(coords)))
    assert all((np.diff(coords[rows, 1]) >= 0).all() and np.ptp(coords[rows, 0]) < 6400 for rows in parts)
    assert max(map(len, parts)) <= 1.5 * max(256, min(4096, len(coords) / wanted)) + 1


def test_a_batch_stays_whole_however_slowly_it_is_copied(tmp_path):
    pixels = tissue(512, 256)
    job = Job(source=Source("a", write_tiff(tmp_path / "a.tif", pixels)), fingerprint="")

    def slowly(shared):
        time.sleep(0.02)  # ample for the decoder to cut every other batch
        return shared.copy()

    def take(timed):
        found.extend(timed[0].pixels)

    with closing(Decoders(1)) as decoders:
        for side in (64, 128, 32):  # the shared memory grows, and is then used in part
            found, corners = [], [(x, y) for y in (0, side) for x in range(0, 4 * side, side)]
            cut = Cut(side, Sampling(mpp=0.5, patch_size=side), False, 3 if side == 32 else 1)
            decoders.submit("cut", job, "tiff", cut, np.arange(8), np.array(corners), take=take, copy=slowly).result()
            assert np.array_equal(found, [pixels[y : y + side, x : x + side] for x, y in corners])


def test_a_copy_that_fails_leaves_no_batch_for_the_next_task(tmp_path):
    pixels = tissue(512, 256)
    job = Job(source=Source("a", write_tiff(tmp_path / "a.tif", pixels)), fingerprint="")
    task = "cut", job, "tiff", Cut(64, Sampling(mpp=0.5, patch_size=64), False, 1)

    def broken(_):
        raise RuntimeError("CUDA error")

    with closing(Decoders(1)) as decoders:
        with pytest.raises(RuntimeError, match="CUDA error"):
            decoders.submit(*task, np.arange(2), np.array([(0, 0), (64, 0)]), take=print, copy=broken).result()
        batch, *_ = decoders.call(*task, np.arange(1), np.array([(128, 64)]))
    assert np.array_equal(batch.pixels[0], pixels[64:128, 128:192])


@pytest.mark.parametrize(("batch_size", "kept"), [(2, 1), (20, 0)])
def test_a_decoder_that_holds_much_memory_is_not_kept(tmp_path, monkeypatch, batch_size, kept):
    monkeypatch.setattr(module, "_MOST_IDLE_BYTES", 10**6)
    module._close_idle()
    colors(slide(tmp_path / "a.svs"), tmp_path / "cache", batch_size=batch_size)
    assert len(module._idle[os.getpid()]) == kept

"""The check of a JPEG tile's structure, against libjpeg's verdict on the tiles of a real slide."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.damage import DAMAGES, missed
from featcache.slides.jpeg_streams import Header, is_well_formed
from tests.slides.helpers import tissue


@pytest.mark.parametrize("damage", [name for name in DAMAGES if "another tile" not in name])
def test_it_misses_no_damaged_block(shared_data, damage):
    by_structure, _, damaged = missed(shared_data / "slides" / "CMU-1-Small-Region.svs", damage, blocks=60)
    assert damaged >= 60
    assert by_structure == 0


def test_restart_markers_must_be_announced_and_in_order():
    noisy = tissue(240, 240) - np.random.default_rng(0).integers(0, 20, (240, 240, 1), np.uint8)
    Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", restart_marker_rows=1)
    tile = file.getvalue()
    header = Header.of(tile, None)
    assert is_well_formed(tile, header)
    assert not is_well_formed(tile.replace(b"\xff\xd3", b"\xff\xd4"), header)
    assert not is_well_formed(tile, replace(header, has_restarts=False))

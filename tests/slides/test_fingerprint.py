import shutil

import numpy as np
import pytest
import tifffile

from featcache.slides.fingerprint import fingerprint, stored_bytes
from tests.slides.helpers import overwrite_tag


def test_a_copy_has_the_same_fingerprint(tmp_path):
    (tmp_path / "a").write_bytes(np.random.default_rng(0).bytes(2**20))
    shutil.copy(tmp_path / "a", tmp_path / "b")
    assert fingerprint([tmp_path / "a"]) == fingerprint([tmp_path / "b"])
    assert stored_bytes(fingerprint([tmp_path / "a", tmp_path / "b"])) == 2**21


@pytest.mark.parametrize(
    ("size", "changed"), [(5000, slice(2500, 2501)), (2**22, slice(9, 10)), (2**22, slice(2**21, 2**21 + 2**17))]
)
def test_changed_bytes_change_it(tmp_path, size, changed):
    path, content = tmp_path / "a", np.zeros(size, np.uint8)
    content.tofile(path)
    before = fingerprint([path])
    content[changed] = 1
    content.tofile(path)
    assert fingerprint([path]) != before


@pytest.mark.parametrize("bigtiff", [False, True])
@pytest.mark.parametrize("byteorder", "<>")
def test_the_tile_index_counts_wherever_it_lies(tmp_path, bigtiff, byteorder):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path, bigtiff=bigtiff, byteorder=byteorder) as tiff:
        for side in (1100, 700):
            tiff.write(np.zeros((side, side, 3), np.uint8), tile=(64, 64))
    before = fingerprint([path])
    overwrite_tag(path, "TileByteCounts", lambda counts: (*counts[:-1], counts[-1] - 1), page=1)
    assert fingerprint([path]) != before
    assert stored_bytes(fingerprint([path])) == stored_bytes(before)

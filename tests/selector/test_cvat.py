import shutil

import numpy as np
import pytest

from featcache.patches.regions import rasterise
from featcache.selector.cvat import read_cvat
from featcache_stats.common.errors import DataError


def export(folder, shapes):
    text = f'<annotations><meta/><image id="0" name="é.png" width="40" height="40">{shapes}</image></annotations>'
    (folder / "annotations.xml").write_text(text, encoding="utf-8-sig")
    return folder / "annotations.xml"


RING = ",".join(map(str, [0, *[12 * 3 + 3], *[6, 6] * 5, 6, 12 * 3 + 3]))


@pytest.mark.parametrize(
    ("shape", "inside", "outside"),
    [
        ('polygon points="0,0;30.5,0;0,30"', [(5, 5), (25, 2)], [(20, 20)]),
        ('box xtl="10" ytl="18" xbr="30" ybr="22"', [(11, 20), (28, 19)], [(20, 12)]),
        ('box xtl="10" ytl="18" xbr="30" ybr="22" rotation="45"', [(25, 25), (14, 14)], [(25, 14), (11, 20)]),
        ('ellipse cx="20" cy="20" rx="15" ry="4" rotation="90"', [(20, 7), (20, 32)], [(8, 20), (23, 6)]),
        (f'mask rle="{RING}" left="20" top="4" width="12" height="12"', [(21, 5), (30, 14)], [(26, 10), (5, 21)]),
    ],
)
def test_each_shape_covers_its_pixels(tmp_path, shape, inside, outside):
    (image,) = read_cvat(export(tmp_path, f'<{shape} label="a"/><points label="b" points="1,1"/><tag label="c"/>'))
    assert (image.name, image.size, [each.label for each in image.regions]) == ("é.png", (40, 40), ["a"])
    mask = rasterise(image.regions, (40, 40), 1, (0, 0)).T
    assert mask[*np.transpose(inside)].all()
    assert not mask[*np.transpose(outside)].any()


@pytest.mark.parametrize(
    "shape",
    [
        "<polygon",
        '<box label="a"/>',
        '<polygon label="a" points="1;2"/>',
        '<polygon label="a" points="0,0;1e12,0;nan,1"/>',
        '<mask label="a" rle="1,99999999999" left="0" top="0" width="2" height="2"/>',
    ],
)
def test_a_broken_export_is_explained(tmp_path, shape):
    with pytest.raises(DataError, match=r"annotations\.xml is not XML as CVAT exports it"):
        read_cvat(export(tmp_path, shape))


def test_the_video_format_is_explained(tmp_path):
    (tmp_path / "a.xml").write_text('<annotations><track id="0" label="a"/></annotations>')
    with pytest.raises(DataError, match="CVAT for images"):
        read_cvat(tmp_path / "a.xml")


def test_the_zip_file_that_cvat_hands_out_is_read(tmp_path):
    (tmp_path / "task").mkdir()
    export(tmp_path / "task", '<box label="a" xtl="1" ytl="2" xbr="3" ybr="4"/>')
    shutil.make_archive(tmp_path / "task", "zip", tmp_path / "task")
    assert read_cvat(tmp_path / "task.zip")[0].regions[0].rings[0].tolist() == [[1, 2], [3, 2], [3, 4], [1, 4]]

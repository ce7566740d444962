"""--max-patches: which patches are taken, and how a partial slide grows."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from featcache import Cache, extract
from featcache.encoders.base import Encoder
from featcache.extraction.sample import sample_rows
from featcache.selector.model import Selector
from tests.extraction.helpers import colors, slide
from tests.slides.helpers import corrupt_tile

PATCHES = 80  # of the test slide, at 112 px


@pytest.fixture
def path(tmp_path):
    return slide(tmp_path / "a.svs")


@pytest.fixture
def embedded(monkeypatch):
    """Count the patches that each encoder is given."""
    counts = []
    embed = Encoder.embed

    def counting(encoder, patches):
        counts.append((encoder.spec.name, len(patches)))
        return embed(encoder, patches)

    monkeypatch.setattr(Encoder, "embed", counting)
    return counts


def small(path, cache, **options):
    return colors(path, cache, patch_size=112, batch_size=7, **options)


def files(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def blobs(seed):
    """The cells of a few round pieces of tissue, row by row."""
    rng = np.random.default_rng(seed)
    cells = np.argwhere(np.ones((150, 220)))[:, ::-1]
    centres = rng.uniform(20, 130, (4, 2)) * (1.5, 1)
    inside = np.linalg.norm(cells[:, None] - centres, axis=2) < rng.uniform(8, 40, 4)
    return cells[inside.any(axis=1)]


@pytest.mark.parametrize("seed", range(8))
def test_samples_are_nested_and_more_even_than_random_ones(seed):
    cells = blobs(seed)
    rng = np.random.default_rng(0)

    def distance_to(rows):
        return KDTree(cells[rows]).query(cells)[0].mean()

    earlier = set()
    for count in (57, 100, 300):
        rows = sample_rows(cells * 224, 224, count)
        assert len(set(rows)) == count
        assert earlier <= set(rows)
        earlier = set(rows)
        drawn = (rng.choice(len(cells), count, replace=False) for _ in range(5))
        assert distance_to(rows) < 0.95 * np.mean([distance_to(random_rows) for random_rows in drawn])
        left = cells[:, 0] < np.median(cells[:, 0])
        assert abs(left[rows].sum() - count * left.mean()) <= 2 + count**0.5 / 3


def test_the_order_of_sampling_never_changes():
    cells = np.argwhere(np.ones((8, 10)))[:, ::-1]
    assert sample_rows(cells * 100, 100, 5).tolist() == [13, 27, 54, 64, 69]


@pytest.mark.parametrize("extras", [{}, {"views": 2, "keep_pixels": 12}, {"keep_pixels": "all"}, {"selector": True}])
def test_a_slide_that_grew_is_the_slide_extracted_whole(tmp_path, path, embedded, extras):
    if "selector" in extras:
        small(path, tmp_path / "plain")
        embedding = dict(Cache(tmp_path / "plain").open_set().recipe.embedding)
        Selector(embedding, weights=(0.001,) * 48, bias=-9.0).save(tmp_path / "selector")
        extras = {"selector": tmp_path / "selector", "keep_pixels": 9}
    small(path, tmp_path / "whole", **extras)
    embedded.clear()
    results = [small(path, tmp_path / "grown", max_patches=count, **extras) for count in (8, 30, None)]
    assert [(result.patches, result.partial) for result in results] == [(8, ("a",)), (22, ("a",)), (50, ())]
    assert sum(count for _, count in embedded) == PATCHES
    assert files(tmp_path / "grown") == files(tmp_path / "whole")


def test_a_partial_slide_remembers_its_views_and_how_many_pixels_to_keep(tmp_path, path):
    small(path, tmp_path / "whole", views=1, keep_pixels=12)
    small(path, tmp_path / "grown", views=1, keep_pixels=12, max_patches=8)
    assert small(path, tmp_path / "grown").patches == PATCHES - 8
    assert files(tmp_path / "grown") == files(tmp_path / "whole")


def test_a_slide_never_shrinks(tmp_path, path):
    cache = tmp_path / "cache"
    asked = [(30, 0), (10, 0), (10, 1), (500, 0), (10, 0), (10, 2)]
    held = []
    for count, views in asked:
        cached = small(path, cache, max_patches=count, views=views).cached
        record = Cache(cache).open_set().record("a")
        held.append((cached, record.patches, record.max_patches))
    assert held == [(0, 30, 30), (1, 30, 30), (0, 30, 30), (0, 80, None), (1, 80, None), (0, 80, None)]


def test_each_set_embeds_only_what_it_lacks(tmp_path, path, embedded):
    encoders = ["colors", torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())]
    both = {"encoder": encoders, "name": ["colors", "mean"]}
    small(path, tmp_path / "whole", max_patches=40, **both)
    small(path, tmp_path / "grown", max_patches=25)
    embedded.clear()
    small(path, tmp_path / "grown", max_patches=40, **both)
    assert sum(count for name, count in embedded if name == "colors") == 15
    assert sum(count for name, count in embedded if name != "colors") == 40
    assert files(tmp_path / "grown") == files(tmp_path / "whole")


@pytest.mark.parametrize("fault", ["damaged", "changed"])
def test_a_sample_that_is_damaged_or_of_another_file_is_not_built_on(tmp_path, path, fault):
    small(path, tmp_path / "grown", max_patches=10)
    if fault == "damaged":
        (tmp_path / "grown/colors/a/features/c.0.0").unlink()
    else:
        slide(path, 1)
    assert small(path, tmp_path / "grown").patches == PATCHES
    small(path, tmp_path / "whole")
    assert files(tmp_path / "grown") == files(tmp_path / "whole")


def test_corrupt_tiles_are_counted_once_as_a_slide_grows(tmp_path, path):
    corrupt_tile(path, 6)
    small(path, tmp_path / "whole")
    for count in (40, 60, None):
        small(path, tmp_path / "grown", max_patches=count)
    assert files(tmp_path / "grown") == files(tmp_path / "whole")


def test_a_set_from_kept_pixels_follows_its_growing_source(tmp_path, path):
    cache = tmp_path / "cache"
    for count in (20, 40, None):
        small(path, cache, max_patches=count, keep_pixels=10)
        again = {"from_pixels": "colors", "cache": cache, "encoder": "colors", "name": "again"}
        assert extract(**again).extracted == ("a",)
        assert extract(**again).cached == 1
        source = Cache(cache).open_set("colors")
        assert np.array_equal(Cache(cache).open_set("again").coords("a"), source.coords("a")[source.pixels("a").rows])
    assert [extract(**again | {"name": "few"}, max_patches=count).patches for count in (4, None)] == [4, 6]


def test_a_dry_run_counts_only_the_missing_patches(tmp_path, path):
    rehearse = {"dry_run": True, "page": tmp_path / "page.html"}
    assert small(path, tmp_path / "cache", max_patches=10, **rehearse).patches == 10
    assert "Partial: 1 slide" in str(small(path, tmp_path / "cache", max_patches=10))
    assert small(path, tmp_path / "cache", **rehearse).patches == PATCHES - 10

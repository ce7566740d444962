import numpy as np
import pytest
from PIL import Image

from featcache.encoders.stain import normalize_stain
from tests.encoders.helpers import embed, tissue_patches

pytestmark = pytest.mark.parametrize("method", ["macenko", "reinhard"])


def restained(patches, strengths):
    return (255 * (patches / 255) ** np.array(strengths)).round().astype(np.uint8)


def test_two_stainings_of_real_tissue_come_together(shared_data, method):
    files = sorted((shared_data / "patches" / "crc_val_he").glob("[LT]*"))[::4]
    patches = np.stack([np.array(Image.open(file).convert("RGB")) for file in files])
    pair = patches, restained(patches, (1.5, 1.3, 1.2))
    before = np.abs(np.subtract(*pair, dtype=float)).mean()
    after = np.abs(np.subtract(*(normalize_stain(patches, method) for patches in pair), dtype=float)).mean()
    assert after < before / 3


def test_glass_and_flat_patches_stay_as_they_are(method):
    glass = np.random.default_rng(0).integers(236, 244, (32, 32, 3))
    patches = np.stack([glass, np.zeros_like(glass), np.full_like(glass, 120)]).astype(np.uint8)
    assert np.array_equal(normalize_stain(patches, method), patches)


def test_the_encoder_sees_normalised_pixels_and_the_callers_are_untouched(method):
    patches = tissue_patches(2, 64)
    features = embed("colors", patches, stain=method)
    assert np.array_equal(patches, tissue_patches(2, 64))
    assert np.array_equal(features, embed("colors", normalize_stain(patches, method)))
    assert np.abs(features - embed("colors", patches)).mean() > 3

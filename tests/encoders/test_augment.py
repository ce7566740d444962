import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional

from featcache.encoders.augment import augment
from featcache.encoders.load import load_encoder
from featcache.encoders.resolve import resolve
from tests.encoders.helpers import small_network, tissue_patches


@pytest.mark.parametrize(
    ("draw", "value", "reference", "tolerance"),
    [
        (0, 0.9, lambda images: images, 0.01),
        (0, 0.1, functional.vertical_flip, 0.01),
        (1, 0.1, functional.horizontal_flip, 0.01),
        (2, 1.0, lambda images: functional.adjust_brightness(images, 1.2), 0.1),
        (3, 0.0, lambda images: functional.adjust_contrast(images, 0.8), 0.1),
        (4, 1.0, lambda images: functional.adjust_saturation(images, 1.2), 0.1),
    ],
)
def test_each_augmentation_matches_torchvision(draw, value, reference, tolerance):
    pixels, draws = torch.from_numpy(tissue_patches(2, 32)), torch.full((2, 6), 0.5)
    draws[1, draw] = value
    found = augment(pixels, draws)
    expected = 255 * reference(pixels[1].permute(2, 0, 1) / 255).permute(1, 2, 0)
    torch.testing.assert_close(found, torch.stack([pixels[0], expected]), atol=tolerance, rtol=0)


def test_hue_turns_colours_and_leaves_grey():
    pixels = torch.tensor([[[[180, 100, 160], [128, 128, 128]]]], dtype=torch.uint8)
    turned = augment(pixels, torch.tensor([[0.5, 0.5, 0.5, 0.5, 0.5, 1.0]]))
    either = torch.stack([255 * functional.adjust_hue(pixels.permute(0, 3, 1, 2) / 255, way) for way in (-0.04, 0.04)])
    assert torch.cosine_similarity(turned[0, 0, 0] - 131, either[:, 0, :, 0, 0] - 131).max() > 0.95
    assert (turned[0, 0, 0] - pixels[0, 0, 0]).abs().max() > 10
    torch.testing.assert_close(turned[0, 0, 1], torch.full((3,), 128.0), atol=0.01, rtol=0)


@pytest.mark.parametrize("source", ["colors", small_network()], ids=["colors", "network"])
def test_views_differ_from_each_other_but_not_with_the_batching(source):
    encoder = load_encoder(resolve(source), patch_size=32, device="cpu")
    patches, coords = tissue_patches(4, 32), np.array([[0, 0], [32, 0], [0, 32], [-32, 64]])
    views = encoder.embed_views(patches, coords, 3)
    np.testing.assert_allclose(encoder.embed_views(patches[:1:-1], coords[:1:-1], 2), views[:2, :1:-1], atol=1e-5)
    assert len(np.unique(np.concatenate([*views, encoder.embed(patches)]).round(4), axis=0)) == 16

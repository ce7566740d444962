from dataclasses import replace

import numpy as np
import pytest
import torch

from featcache.cache.store import Cache
from featcache.encoders.resolve import resolve
from featcache.mil.data.bags import Pick
from featcache.mil.finetune.bags import PixelBags
from tests.encoders.helpers import cosines, embed, small_network, tissue_patches
from tests.mil.finetune.helpers import recognisable, tuner_of, write_pixels

PICK = Pick(np.array([2, 2, 0, 1, 1]), np.array([3, 0, 1, 2, 2]))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    pixels = recognisable(24, patches=1)[0].reshape(3, 8, 16, 16, 3)
    return write_pixels(tmp_path_factory.mktemp("cache"), pixels, kept=slice(1, None, 2))


def bags_of(cache, **options):
    return next(tuner_of(cache, **options).candidates(None, 1, None))


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("augment", ["on", "off"])
def test_each_picked_patch_gives_the_features_of_its_cached_pixels(cache, freeze, augment):
    kept = [
        Cache(cache).open_set().pixels(f"p0{bag}").read([row])[0] for bag, row in zip(PICK.bags, PICK.rows, strict=True)
    ]
    (features,) = bags_of(cache, freeze=freeze, augment=augment).features([PICK])
    np.testing.assert_allclose(features.detach(), embed(small_network(), np.stack(kept)), atol=0.01)


def test_stain_is_normalised_as_it_was_for_the_cached_features(tmp_path):
    write_pixels(tmp_path, tissue_patches(2, 64)[None], encoder=resolve(small_network(), stain="macenko"))
    expected = embed(small_network(), Cache(tmp_path).open_set().pixels("p00").read(), stain="macenko")
    np.testing.assert_allclose(next(bags_of(tmp_path).whole()).detach(), expected, atol=1e-6)


def test_augmentation_follows_the_draws(cache):
    draws = np.random.default_rng(0).random((2, 5))
    picks = [PICK, *(replace(PICK, draws=each) for each in (draws[0], draws[0], draws[1]))]
    plain, first, again, second = bags_of(cache).features(picks)
    assert torch.equal(first, again)
    assert (first != plain).any(1).all()
    assert (first != second).any(1).all()


def test_a_step_in_pieces_has_the_gradient_of_the_whole_step(cache):
    gradients = []
    for piece in (64, 2):
        whole = bags_of(cache)
        bags = PixelBags(replace(whole._feed, piece=piece), whole.encoder, whole.sizes)
        next(bags.features([replace(PICK, draws=np.linspace(0, 0.9, 5))])).square().sum().backward()
        gradients.append([weight.grad for weight in bags.encoder.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("augment", "reads_again"), [("auto", False), ("on", True)])
def test_the_frozen_part_is_computed_once_unless_augmenting(cache, monkeypatch, augment, reads_again):
    bags, decoded = bags_of(cache, freeze=True, augment=augment), []
    monkeypatch.setattr(
        "featcache.mil.finetune.inputs.decode_image", lambda _: decoded.append(1) or np.zeros((16, 16, 3), "B")
    )
    list(bags.whole())
    assert bool(decoded) == reads_again


@pytest.mark.gpu
@pytest.mark.parametrize("freeze", [False, True])
def test_mixed_precision_on_a_gpu_agrees_with_the_cpu(cache, freeze):
    pick, found = replace(PICK, draws=np.linspace(0, 0.9, 5)), []
    for device in ("cpu", "cuda"):
        bags = bags_of(cache, device=device, freeze=freeze)
        (features,) = bags.features([pick])
        features.square().sum().backward()
        gradient = torch.cat([each.grad.flatten() for each in bags.encoder.parameters()])
        found.append((features.detach().cpu(), gradient.cpu()))
    assert all(cosines(ours, theirs).min() > 0.99 for ours, theirs in zip(*found, strict=True))

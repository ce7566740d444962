"""Modules as users really write them."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from featcache.encoders.load import load_encoder
from featcache.encoders.modules import from_module
from featcache.encoders.networks import build_network
from featcache.encoders.resolve import resolve
from featcache.encoders.runtime import AcceleratorEncoder
from featcache_stats.common.errors import UsageError
from tests.encoders.helpers import embed, normalised, small_network, tissue_patches


class Slow(nn.Module):
    """Gives other threads their turn, as the later layers of a real network do."""

    def forward(self, images):
        time.sleep(0.02)
        return images


class TapByHook(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.AdaptiveAvgPool2d(1), Slow())
        self.layers[0].register_forward_hook(self.keep)

    def keep(self, layer, inputs, output):
        self.tapped = output

    def forward(self, images):
        self.layers(images)
        return self.tapped.flatten(1)


class TapByAttribute(Slow):
    def forward(self, images):
        self.tapped = images.mean((2, 3))
        super().forward(images)
        return self.tapped


@pytest.mark.parametrize("module", [TapByHook, TapByAttribute])
@pytest.mark.parametrize("accelerator", [False, True])
def test_a_module_that_stores_its_output_never_gives_one_thread_anothers(module, accelerator):
    patches = tissue_patches(4, 32)
    spec = resolve(module())
    if accelerator:
        encoder = AcceleratorEncoder(spec, 32, [torch.device("cpu")])
        lane = encoder._free.get()
        encoder._free.put(lane)
        encoder._free.put(lane)  # as on a GPU, where two lanes share one network
    else:
        encoder = load_encoder(spec, patch_size=32, device="cpu")
    with ThreadPoolExecutor(4) as pool:
        features = np.concatenate(list(pool.map(encoder.embed, np.split(patches, 4))))
    np.testing.assert_allclose(features, normalised(patches).mean((2, 3)), atol=1e-4)


def test_other_modules_run_on_many_threads_at_once():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = small_network()

        def forward(self, images):
            features = self.model(images)
            return torch.cat([features * factor for factor in (1, 2)], dim=1)

    assert not build_network(resolve(Wrapper()), 32)[0].stateful


def test_a_module_that_is_trained_after_it_was_described_is_a_new_encoder():
    module = small_network()
    described = from_module(module, name="mine", mpp=1.0)
    before = resolve(described)
    module.load_state_dict(small_network(seed=1).state_dict())
    assert before != resolve(described) == resolve(small_network(seed=1))
    assert (resolve(described).name, resolve(described).mpp) == ("mine", 1.0)


def test_a_module_that_squeezes_its_output_takes_a_single_patch():
    class Squeezing(nn.Module):
        def forward(self, images):
            return nn.functional.adaptive_avg_pool2d(images, 1).squeeze()

    patches = tissue_patches(1, 32)
    np.testing.assert_allclose(embed(Squeezing(), patches), normalised(patches).mean((2, 3)), atol=1e-5, strict=True)


def test_torchscript_modules_are_told_apart_by_their_code():
    class Pool(nn.Module):
        def __init__(self, reduce):
            super().__init__()
            self.reduce = reduce

        def forward(self, images):
            return self.reduce(images, (2, 3))

    def traced(reduce):
        with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated, but weights are published in it
            return resolve(torch.jit.trace(nn.Sequential(Pool(reduce)), torch.zeros(1, 3, 4, 4)))

    assert traced(torch.mean) == traced(torch.mean) != traced(torch.amax)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_a_normalisation_may_be_any_sequence(kind):
    spec = from_module(nn.Flatten(), mean=kind([0.5, 0.25, 0.5]), std=kind([1, 1, 1]))
    assert (spec.mean, spec.std) == ((0.5, 0.25, 0.5), (1, 1, 1))
    assert type(spec.mean[0]) is float


@pytest.mark.parametrize(
    "settings",
    [{"mean": (123.7, 116.3, 103.5)}, {"std": (58.4, 57.1, 57.4)}, {"std": (0, 1, 1)}, {"mean": (0.5, 0.5)}],
)
def test_an_impossible_normalisation_is_refused(settings):
    with pytest.raises(UsageError, match="for pixels from 0 to 1"):
        from_module(nn.Flatten(), **settings)


def test_a_torchscript_module_gives_its_sources_features():
    patches = tissue_patches(2, 32)
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(small_network(), normalised(patches))
    np.testing.assert_allclose(embed(traced, patches), small_network()(normalised(patches)).detach(), atol=1e-5)

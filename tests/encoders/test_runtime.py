from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from featcache.encoders.devices import choose_devices
from featcache.encoders.load import load_encoder
from featcache.encoders.networks import build_network
from featcache.encoders.optimize import cpu
from featcache.encoders.optimize.trial import optimized
from featcache.encoders.resolve import resolve
from featcache.encoders.runtime import AcceleratorEncoder, CpuEncoder
from featcache_stats.common.errors import FeatcacheError, SlideError, UsageError
from tests.encoders.helpers import cosines, embed, normalised, save_timm, small_network, tissue_patches

# The accelerators' code also runs on a CPU, which has half precision but no streams.
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def on_accelerator(module, device, side=32):
    return AcceleratorEncoder(resolve(module), side, choose_devices(device))


class Amplified(nn.Module):
    """Its hidden value passes float16's range for dark patches, and its output is that times `gain`."""

    def __init__(self, gain):
        super().__init__()
        self.up, self.gain = nn.Linear(3, 2, bias=False), gain
        nn.init.constant_(self.up.weight, 3e4)

    def forward(self, images):
        return self.up(images.mean((2, 3))) * self.gain


class Cramped(nn.Module):
    def __init__(self, room):
        super().__init__()
        self.room = room

    def forward(self, images):
        if len(images) > self.room and images.std((2, 3)).max() > 0.01:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return images.mean((2, 3))


def test_rows_keep_their_order_for_any_length_and_number_of_threads():
    patches, threads = tissue_patches(21, 224), torch.get_num_threads()
    expected = small_network()(normalised(patches)).detach().numpy()
    encoder = load_encoder(resolve(small_network()), patch_size=224, device="cpu")
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(encoder.embed, np.split(patches, [1, 3, 20])))
    np.testing.assert_allclose(np.concatenate(parts), expected, atol=1e-5)
    assert torch.get_num_threads() == threads


def test_an_encoder_is_loaded_once_a_process():
    first, second = (load_encoder(resolve(small_network()), patch_size=32, device="cpu") for _ in range(2))
    assert first is second


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_agrees_with_float32(device):
    patches, coords = tissue_patches(5, 32), np.arange(10).reshape(5, 2)
    half, full = (
        on_accelerator(small_network(), device),
        load_encoder(resolve(small_network()), patch_size=32, device="cpu"),
    )
    assert cosines(half.embed(patches), full.embed(patches)).min() > 0.9999
    assert cosines(half.embed_views(patches, coords, 2), full.embed_views(patches, coords, 2)).min() > 0.9999
    assert np.array_equal(half.embed(torch.from_numpy(patches).to(device)), half.embed(patches))


@pytest.mark.parametrize("device", DEVICES)
def test_a_patch_that_overflows_half_precision_is_done_again_in_float32(device):
    patches = np.stack([np.full((32, 32, 3), level, np.uint8) for level in (130, 0, 100)])
    expected = Amplified(1e-3)(normalised(patches)).detach().numpy()
    assert np.abs(expected[1]).min() > 65.504
    np.testing.assert_allclose(on_accelerator(Amplified(1e-3), device).embed(patches), expected, rtol=5e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["resnet10t", "test_vit"])
def test_float32_is_exact_whatever_the_program_allows(tmp_path, device, name):
    model = save_timm(tmp_path, name, num_classes=0).double()
    patches = tissue_patches(4, 160)
    expected = model(normalised(patches).double()).detach().numpy()
    torch.set_float32_matmul_precision("medium")
    try:
        encoder = AcceleratorEncoder(resolve(tmp_path), 160, choose_devices(device), "float32")
        found = encoder.embed(patches)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert encoder.precision == "float32"
    # TF32 is off by about 5e-4.
    assert np.linalg.norm(found - expected) < 2e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("native", {False, cpu.has_bfloat16()})
def test_bfloat16_is_used_only_when_asked_for_and_native(tmp_path, monkeypatch, caplog, name, native):
    monkeypatch.setattr(cpu, "has_bfloat16", lambda: native)
    save_timm(tmp_path, name)
    patches = tissue_patches(2, 64)
    default = CpuEncoder(resolve(tmp_path), 64)
    asked = CpuEncoder(resolve(tmp_path), 64, "bfloat16")
    assert (default.precision, asked.precision) == ("float32", "bfloat16" if native else "float32")
    assert ("no native bfloat16" in caplog.text) != native
    assert cosines(asked.embed(patches), default.embed(patches)).min() > 0.9995


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_the_rewrites_in_bfloat16_pass_their_trial(tmp_path, name):
    save_timm(tmp_path, name)
    network, _ = build_network(resolve(tmp_path), 64)
    patches = torch.from_numpy(tissue_patches(3, 64))
    agreement = cosines(optimized(network, patches[:1], torch.bfloat16)(patches), network(patches))
    assert 0.9995 < agreement.min() < 1 - 1e-9


@pytest.mark.parametrize("gain", [1.0, float("nan")])
def test_a_feature_that_the_cache_cannot_hold_fails_the_slide(gain):
    with pytest.raises(SlideError, match="cannot hold"):
        embed(Amplified(gain), np.zeros((1, 32, 32, 3), np.uint8))


@pytest.mark.parametrize("device", DEVICES)
def test_the_batch_shrinks_until_it_fits(device):
    patches, encoder = tissue_patches(20, 32), on_accelerator(Cramped(3), device)
    np.testing.assert_allclose(encoder.embed(patches), normalised(patches).mean((2, 3)), atol=1e-5)
    assert encoder.batch_size == 2
    with pytest.raises(FeatcacheError, match="too little free memory"):
        on_accelerator(Cramped(0), device).embed(patches)


@pytest.mark.gpu
def test_a_gpu_that_is_really_short_of_memory_gives_the_same_features(tmp_path):
    patches = np.tile(tissue_patches(4, 224), (64, 1, 1, 1))
    save_timm(tmp_path, "resnet18")
    encoder, total = AcceleratorEncoder(resolve(tmp_path), 224, choose_devices("cuda:0")), torch.cuda.mem_get_info(0)[1]
    torch.cuda.empty_cache()
    try:
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(0) + 300e6) / total, 0)
        found = encoder.embed(patches)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert encoder.batch_size < len(patches)
    assert cosines(found.reshape(64, 4, -1), embed(tmp_path, patches[:4])).min() > 0.9999


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["resnet18", "vit_small_patch16_224"])
def test_every_gpu_lane_agrees_with_the_cpu(tmp_path, name):
    patches = tissue_patches(8, 224)
    save_timm(tmp_path, name)
    encoder = load_encoder(resolve(tmp_path), patch_size=224, device="cuda")
    assert encoder.lanes == 2 * torch.cuda.device_count()
    with ThreadPoolExecutor(encoder.lanes) as pool:
        found = np.stack(list(pool.map(encoder.embed, [patches] * 4 * encoder.lanes)))
    assert cosines(found, embed(tmp_path, patches)).min() > 0.9999


@pytest.mark.parametrize(
    ("gpus", "mps", "name", "expected"),
    [
        (2, False, "auto", ["cuda:0", "cuda:1"]),
        (2, False, "CUDA:1", ["cuda:1"]),
        (2, False, "cpu", ["cpu"]),
        (0, True, "auto", ["mps"]),
        (0, False, "auto", ["cpu"]),
    ],
)
def test_the_choice_of_devices(monkeypatch, gpus, mps, name, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert list(map(str, choose_devices(name))) == expected


@pytest.mark.parametrize(("name", "message"), [("cuda:99", "no such device"), ("gpu", "is none of")])
def test_a_wrong_device_is_explained(name, message):
    with pytest.raises(UsageError, match=message):
        choose_devices(name)

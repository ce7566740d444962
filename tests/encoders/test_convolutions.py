import os
import subprocess
import sys

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from featcache.encoders.optimize import cpu
from featcache.encoders.optimize.convolutions import WinogradConv, fuse_convolutions


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(st.integers(1, 5), st.integers(1, 70), st.integers(3, 30), st.integers(3, 30)),
    st.integers(1, 130), st.integers(0, 1), st.booleans(), st.booleans(), st.booleans(),
)  # fmt: skip
def test_winograd_equals_direct_convolution(shape, outputs, padding, bias, residual, relu):
    torch.manual_seed(0)
    conv, images = nn.Conv2d(shape[1], outputs, 3, padding=padding, bias=bias), torch.randn(shape)
    with torch.no_grad():
        expected = conv(images)
        added = torch.randn_like(expected) if residual else None
        expected = expected + added if residual else expected
        found = WinogradConv(conv, relu=relu)(images, added)
    torch.testing.assert_close(found, expected.relu() if relu else expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_winograd_is_also_right_with_narrow_vector_registers(tmp_path):
    test = f"{__file__}::test_winograd_equals_direct_convolution"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test], env=environment, check=True)


def test_winograd_hides_no_nan():
    images = torch.full((1, 32, 4, 4), torch.nan)
    assert WinogradConv(nn.Conv2d(32, 32, 3), relu=True)(images).isnan().all()


def with_trained_norms(network):
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                nn.init.uniform_(values, 0.2, 0.8)
    return network.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("architecture", "layers"), [("resnet10t", 6), ("test_byobnet", 0), ("test_efficientnet", 0), ("test_convnext", 0)]
)
@pytest.mark.parametrize("onednn", {False, cpu.has_onednn()})
def test_a_fused_network_equals_the_plain_one_and_leaves_it_alone(monkeypatch, onednn, architecture, layers):
    monkeypatch.setattr(cpu, "has_onednn", lambda: onednn)
    torch.manual_seed(0)
    network, images = with_trained_norms(timm.create_model(architecture, num_classes=0)), torch.randn(3, 3, 64, 64)
    expected = network(images)
    fused = fuse_convolutions(network, images)
    assert sum(isinstance(layer, WinogradConv) for layer in fused.modules()) >= layers - 1
    assert not any(type(layer) is nn.BatchNorm2d for layer in fused.modules())
    torch.testing.assert_close(fused(images), expected, atol=1e-4 * expected.abs().max(), rtol=0)
    assert torch.equal(network(images), expected)


class Block(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.first, self.second = nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 32, 3, padding=1)
        self.relu, self.join = nn.ReLU(), join

    def forward(self, images):
        return self.join(self, self.first(images), self.second(images)).flatten(1)


@pytest.mark.parametrize(
    "join",
    [
        lambda block, a, b: block.relu(a + b),
        lambda block, a, b: block.relu(a) * a + b,
        lambda block, a, b: a + b.mean((2, 3), keepdim=True),
        lambda block, a, b: (a + a) * (b + 1),
    ],
    ids=["two convolutions summed", "an output used twice", "a broadcast sum", "sums with no residual"],
)
def test_only_what_is_safe_is_fused(join):
    block, images = Block(join).eval().requires_grad_(False), torch.randn(2, 32, 6, 6)
    torch.testing.assert_close(fuse_convolutions(block, images)(images), block(images), atol=1e-3, rtol=0)


def test_the_plain_network_stays_if_it_cannot_be_traced():
    block = Block(lambda block, a, b: a if a.sum() > 0 else b).eval()
    assert fuse_convolutions(block, torch.randn(1, 32, 6, 6)) is None


def test_a_hook_is_not_lost():
    block = Block(lambda block, a, b: a + b).eval()
    block.first.register_forward_hook(lambda _, __, values: values + 1e-5)
    assert fuse_convolutions(block, torch.randn(1, 32, 6, 6)) is None


def test_a_sum_that_broadcasts_over_the_batch_is_no_residual():
    block = Block(lambda block, first, second: (first + block.positions) * second).eval().requires_grad_(False)
    block.positions = nn.Buffer(torch.randn(1, 32, 6, 6))
    images = torch.randn(3, 32, 6, 6)
    torch.testing.assert_close(fuse_convolutions(block, images[:1])(images), block(images), atol=1e-3, rtol=0)

import numpy as np
import pytest
import timm
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from timm.layers import GluMlp, SwiGLU, SwiGLUPacked
from torch import nn

from featcache.encoders.networks import build_network
from featcache.encoders.optimize import anatomy, cpu, linear
from featcache.encoders.optimize.attention import attend
from featcache.encoders.optimize.transformer import FusedTransformer, fuse_transformer
from featcache.encoders.optimize.trial import Autocast, in_float16, in_float32
from featcache.encoders.resolve import resolve
from tests.encoders.helpers import cosines, normalised, small_network, tissue_patches

FORMS = [
    ("cpu", in_float32, 1e-4),
    ("cpu", in_float16, 0.02),
    pytest.param("cuda", in_float32, 2e-3, marks=pytest.mark.gpu),
    pytest.param("cuda", in_float16, 0.02, marks=pytest.mark.gpu),
]
PATCHES = tissue_patches(4, 32)


def randomised(model):
    """Every weight is random, so that a bias or a layer scale that goes astray shows."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5 if parameter.ndim == 1 else 0.1)
    return model.eval().requires_grad_(False)


def transformer(**arguments):
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 2, "num_heads": 2, "num_classes": 0}
    return randomised(timm.models.VisionTransformer(**shape | arguments))


def rewritten(source, form=in_float16, device="cpu", pooling=None):
    network, _ = build_network(resolve(source, pooling=pooling), 32)
    return form(network.to(device), torch.from_numpy(PATCHES[:1]).to(device))


def assert_fused_and_equal(network, device, expected, tolerance):
    assert isinstance(getattr(network, "backbone", None), FusedTransformer)
    found = network(torch.from_numpy(PATCHES).to(device)).cpu()
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("device", "form", "tolerance"), FORMS)
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"init_values": 1e-5, "dynamic_img_size": True, "img_size": 48},
        {"init_values": 1e-5, "mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU, "reg_tokens": 4, "no_embed_class": True},
        {"mlp_layer": SwiGLU, "act_layer": nn.SiLU, "qkv_bias": False},
        {"mlp_layer": GluMlp, "num_classes": 5},
        {"pre_norm": True, "act_layer": "quick_gelu", "global_pool": "avg"},
        {"act_layer": "gelu_tanh", "global_pool": "map", "class_token": False},
    ],
)
def test_a_rewritten_transformer_gives_timms_features(device, form, tolerance, arguments):
    model = transformer(**arguments)
    assert_fused_and_equal(rewritten(model, form, device), device, model(normalised(PATCHES)), tolerance)


@pytest.mark.parametrize("pooling", ["class", "mean", "class+mean"])
def test_every_pooling_is_kept(pooling):
    model = transformer(reg_tokens=4)
    tokens = model.forward_features(normalised(PATCHES))
    parts = {"class": tokens[:, 0], "mean": tokens[:, 5:].mean(1)}
    network = rewritten(model, in_float32, pooling=pooling)
    assert_fused_and_equal(network, "cpu", torch.cat([parts[name] for name in pooling.split("+")], 1), 1e-4)
    assert network.backbone.blocks[-1].class_only == (pooling == "class")


@pytest.mark.parametrize(("device", "form", "tolerance"), FORMS)
@pytest.mark.parametrize(
    ("kind", "settings", "pooling"),
    [
        ("ViT", {}, "model"),
        ("Dinov2", {"use_swiglu_ffn": True, "image_size": 48}, "class+mean"),
        ("Dinov2WithRegisters", {}, "class"),
        ("Dinov2WithRegisters", {"use_swiglu_ffn": True}, "mean"),
    ],
)
def test_a_rewritten_transformer_gives_transformers_features(
    tmp_path, device, form, tolerance, kind, settings, pooling
):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = getattr(transformers, f"{kind}Config")(**sizes | settings, intermediate_size=64)
    model = randomised(getattr(transformers, f"{kind}Model")(config))
    model.save_pretrained(tmp_path)
    output = model(normalised(PATCHES))
    tokens = output.last_hidden_state
    parts = {"model": output.pooler_output, "class": tokens[:, 0], "mean": tokens[:, -16:].mean(1)}
    expected = torch.cat([parts[name] for name in pooling.split("+")], 1)
    assert_fused_and_equal(rewritten(tmp_path, form, device, pooling), device, expected, tolerance)


@pytest.mark.skipif(not cpu.has_onednn(), reason="oneDNN's kernels are for x86")
def test_products_through_onednn_give_the_same_features(monkeypatch):
    monkeypatch.setattr(cpu, "mkl_is_slow", lambda: True)
    model = transformer(init_values=1.0)
    network = rewritten(model, in_float32)
    assert isinstance(network.backbone.blocks[0].expand, linear.OneDnnLinear)
    assert_fused_and_equal(network, "cpu", model(normalised(PATCHES)), 1e-4)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 3), st.integers(1, 140), st.integers(1, 3), st.integers(1, 90), st.sampled_from([0.1, 1, 8]))
def test_attention_equals_torchs(count, tokens, heads, depth, size):
    torch.manual_seed(0)
    qkv = size * torch.randn(count, tokens, 3, heads, depth)
    found = torch.empty(count, tokens, heads, depth)
    attend(qkv.numpy(), depth**-0.5, found.numpy())
    expected = nn.functional.scaled_dot_product_attention(*qkv.double().permute(2, 0, 3, 1, 4)).transpose(1, 2)
    torch.testing.assert_close(found.double(), expected, atol=1e-5 * max(1, size**3), rtol=0)


@pytest.mark.parametrize(("dtype", "least"), [(torch.float32, 0.999999), (torch.float16, 0.9999)])
def test_trained_weights_keep_their_features_on_real_tissue(shared_data, dtype, least):
    path = min(shared_data.glob("patches/crc_val_he/TUM*"))
    patches = torch.from_numpy(np.array(Image.open(path).convert("RGB"))[None])
    network, _ = build_network(resolve("dinov2-s"), 224)
    assert cosines(fuse_transformer(network, dtype)(patches), network(patches)).min() > least


def test_a_rewrite_that_disagrees_is_not_used(monkeypatch):
    affine = anatomy._affine
    monkeypatch.setattr(anatomy, "_affine", lambda *layers, scale=None: affine(*layers))
    assert isinstance(rewritten(transformer(init_values=1.0)), Autocast)


def overlapping_tokens():
    model = transformer()
    model.patch_embed.proj.stride = (4, 4)
    model.pos_embed = nn.Parameter(torch.zeros(1, 50, 64))
    return model


@pytest.mark.parametrize(
    "module",
    [
        small_network,
        overlapping_tokens,
        lambda: transformer(qk_norm=True),
        lambda: transformer(block_fn=timm.models.vision_transformer.ResPostBlock),
    ],
)
def test_other_networks_run_under_autocast(module):
    assert isinstance(rewritten(module()), Autocast)


class FaintAdapter(nn.Linear):
    def forward(self, values):
        return super().forward(values) + 1e-4


@pytest.mark.parametrize(
    "alter",
    [
        lambda model: setattr(model.blocks[0].mlp, "fc1", FaintAdapter(64, 256)),
        lambda model: setattr(model.blocks[0].attn, "qkv", FaintAdapter(64, 192)),
        lambda model: setattr(model.blocks[0].attn, "proj", nn.Sequential(model.blocks[0].attn.proj)),
        lambda model: setattr(model.patch_embed, "proj", nn.Sequential(model.patch_embed.proj)),
        lambda model: setattr(model.blocks, "1", nn.Identity()),
        lambda model: model.blocks[0].mlp.fc1.register_forward_hook(lambda _, __, values: values + 1e-4),
    ],
)
def test_a_transformer_that_its_user_has_altered_is_not_rewritten(alter):
    model = transformer(init_values=1.0)
    alter(model)
    assert isinstance(rewritten(model), Autocast)

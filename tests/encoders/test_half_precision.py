import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.layers import SwiGLUPacked
from torch import nn

from featcache.encoders.networks import build_network
from featcache.encoders.optimize import half_precision as halving
from featcache.encoders.optimize.half_precision import Autocast, LinearGelu, in_half_precision
from featcache.encoders.resolve import resolve
from tests.encoders.helpers import cosines, normalised, small_network, tissue_patches

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def transformer(**arguments):
    """Every weight is random, so that a bias or a layer scale that goes astray shows."""
    torch.manual_seed(0)
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 2, "num_heads": 2, "num_classes": 0}
    model = timm.models.VisionTransformer(**shape | arguments).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5 if parameter.ndim == 1 else 0.1)
    return model


def halved(module, patches, device="cpu"):
    network, _ = build_network(resolve(module), patches.shape[1])
    return in_half_precision(network.to(device), torch.from_numpy(patches).to(device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("arguments", "fused"),
    [
        ({}, 2),
        ({"init_values": 1e-5, "dynamic_img_size": True}, 2),
        ({"init_values": 1e-5, "mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU, "reg_tokens": 4}, 0),
        ({"pre_norm": True, "act_layer": "quick_gelu", "global_pool": "avg"}, 0),
    ],
)
def test_a_rewritten_transformer_gives_timms_features(device, arguments, fused):
    model, patches = transformer(**arguments), tissue_patches(4, 32)
    network = halved(model, patches[:1], device)
    assert not isinstance(network, Autocast)
    assert sum(isinstance(layer, LinearGelu) for layer in network.modules()) == fused
    found = network(torch.from_numpy(patches).to(device)).cpu()
    torch.testing.assert_close(found.float(), model(normalised(patches)).detach(), atol=0.01, rtol=0)


def test_trained_weights_keep_their_features_on_real_tissue(shared_data):
    paths = sorted(shared_data.glob("patches/crc_val_he/*"))[::40]
    patches = torch.from_numpy(np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths]))
    network, _ = build_network(resolve("dinov2-s"), 224)
    assert cosines(halving.halve(network)(patches), network(patches)).min() > 0.9999


def test_a_rewrite_that_disagrees_is_not_used(monkeypatch):
    monkeypatch.setattr(halving, "_folded", lambda *_: nn.Identity())
    assert isinstance(halved(transformer(init_values=1.0), tissue_patches(2, 32)), Autocast)


def overlapping_tokens():
    model = transformer()
    model.patch_embed.proj.stride, model.pos_embed = (4, 4), nn.Parameter(torch.zeros(1, 50, 64))
    return model


@pytest.mark.parametrize(
    "module",
    [small_network, overlapping_tokens, lambda: transformer(block_fn=timm.models.vision_transformer.ResPostBlock)],
)
def test_other_networks_run_under_autocast(module):
    assert isinstance(halved(module(), tissue_patches(2, 32)), Autocast)


class FaintAdapter(nn.Linear):
    def forward(self, values):
        return super().forward(values) + 1e-4


@pytest.mark.parametrize(
    "alter",
    [
        lambda model: setattr(model.blocks[0].mlp, "fc1", FaintAdapter(64, 256)),
        lambda model: setattr(model.blocks[0].attn, "proj", nn.Sequential(model.blocks[0].attn.proj)),
        lambda model: setattr(model.patch_embed, "proj", nn.Sequential(model.patch_embed.proj)),
        lambda model: setattr(model.blocks, "1", nn.Identity()),
        lambda model: model.blocks[0].mlp.fc1.register_forward_hook(lambda _, __, values: values + 1e-4),
    ],
)
def test_a_transformer_that_its_user_has_altered_is_not_rewritten(alter):
    model = transformer(init_values=1.0)
    alter(model)
    assert isinstance(halved(model, tissue_patches(2, 32)), Autocast)

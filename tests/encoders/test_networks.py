import json

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from featcache.encoders.modules import from_module
from featcache.encoders.registry import REGISTRY
from featcache.encoders.resolve import resolve
from featcache_stats.common.errors import DataError, UsageError
from tests.encoders.helpers import cosines, embed, normalised, save_timm, small_network, tissue_patches

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def test_resnet18_matches_timm_on_each_real_patch(shared_data):
    from PIL import Image

    files = sorted((shared_data / "patches" / "crc_val_he").iterdir())[::7]
    patches = np.stack([np.array(Image.open(file).convert("RGB").resize((224, 224))) for file in files])
    reference = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
    assert cosines(embed("resnet18", patches), reference(normalised(patches))).min() > 0.999999


@pytest.mark.parametrize("size", ["small", pytest.param("base", marks=pytest.mark.slow)])
def test_a_default_size_of_518_is_run_at_224(size):
    patches = tissue_patches(1, 224)
    reference = timm.create_model(f"vit_{size}_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
    assert resolve(f"vit_{size}_patch14_dinov2").patch_size == 224
    np.testing.assert_allclose(embed(f"dinov2-{size[0]}", patches), reference(normalised(patches)), atol=1e-3)


@pytest.mark.slow
def test_the_other_open_cnns_match_timm():
    patches = tissue_patches(2, 224)
    stages = timm.create_model("resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=[3]).eval()
    assert cosines(embed("resnet50-clam", patches), stages(normalised(patches))[0].mean((2, 3))).min() > 0.999999
    patches = tissue_patches(2, 299)
    inception = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval()
    expected = inception(normalised(patches, inception.pretrained_cfg["mean"], inception.pretrained_cfg["std"]))
    assert cosines(embed("inception-v3", patches), expected).min() > 0.999999


@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "facebook/dinov2-with-registers-small"])
def test_a_transformers_model_from_the_hub_matches_its_library(name):
    from transformers import AutoModel

    patches = tissue_patches(1, 224)
    expected = AutoModel.from_pretrained(name)(normalised(patches)).pooler_output
    np.testing.assert_allclose(embed(name, patches), expected, atol=1e-3)


@pytest.mark.parametrize(("architecture", "side"), [("test_resnet", 64), ("test_vit", 160), ("test_vit2", 70)])
def test_the_last_corner_is_seen_despite_a_centre_crop_or_a_part_token(tmp_path, architecture, side):
    save_timm(tmp_path, architecture)
    patches = tissue_patches(1, side).repeat(2, axis=0)
    patches[1, -4:, -4:] = 0
    plain, marked = embed(tmp_path, patches)
    assert np.abs(plain - marked).max() > 1e-5


def test_register_tokens_are_left_out_of_the_mean(tmp_path):
    model = save_timm(tmp_path, "test_vit", reg_tokens=4, settings={"pooling": "class+mean"})
    patches = tissue_patches(2, 160)
    tokens = model.forward_features(normalised(patches))
    assert tokens.shape[1] == 105
    np.testing.assert_allclose(embed(tmp_path, patches), torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1), atol=1e-5)


@pytest.mark.parametrize("kind", ["ViT", "Dinov2WithRegisters"])
def test_a_transformers_folder_gives_its_tokens(tmp_path, kind):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = getattr(transformers, f"{kind}Config")(**sizes)
    model = getattr(transformers, f"{kind}Model")(config, **{"add_pooling_layer": False} if kind == "ViT" else {})
    model.eval().save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    (tmp_path / "featcache.json").write_text('{"pooling": "class+mean"}')
    patches = tissue_patches(2, 32)
    tokens = model(normalised(patches, 0.5, 0.5)).last_hidden_state
    expected = torch.cat([tokens[:, 0], tokens[:, -16:].mean(1)], 1)
    np.testing.assert_allclose(embed(tmp_path, patches), expected, atol=1e-5)
    assert embed(tmp_path, tissue_patches(1, 48)).shape == (1, 32)


def test_a_copy_of_a_registered_model_gets_its_arguments_and_normalisation(tmp_path):
    arguments = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
    save_timm(tmp_path, "test_vit", reg_tokens=4)
    model = timm.create_model("test_vit", reg_tokens=4, **arguments).eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    patches = tissue_patches(1, 160)
    with pytest.raises(DataError, match=r"add a file featcache\.json"):
        embed(tmp_path, patches)
    (tmp_path / "featcache.json").write_text('{"encoder": "h0-mini"}')
    images = normalised(patches, (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
    np.testing.assert_allclose(embed(tmp_path, patches), model.forward_features(images)[:, 0], atol=1e-5)


def test_the_arguments_of_uni2_make_a_network_of_its_published_size():
    arguments = REGISTRY["uni2-h"].arguments | {"mlp_layer": timm.layers.SwiGLUPacked}
    with torch.device("meta"):
        model = timm.create_model("vit_giant_patch14_224", **arguments)
    assert sum(weight.numel() for weight in model.parameters()) // 10**6 == 681


@pytest.mark.parametrize("fault", ["missing", "truncated"])
def test_incomplete_weights_are_never_left_random(tmp_path, fault):
    save_timm(tmp_path, "test_resnet")
    file = tmp_path / "model.safetensors"
    if fault == "missing":
        save_file({key: value.clone() for key, value in load_file(file).items() if "layer2" not in key}, file)
    else:
        file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(DataError, match="could not be loaded"):
        embed(tmp_path, tissue_patches(1, 32))


def test_a_module_is_run_in_evaluation_mode_and_left_as_it_was():
    module, patches = small_network().train(), tissue_patches(3, 32)
    features = embed(from_module(module, mean=(0.5, 0.5, 0.5), std=(0.2, 0.2, 0.2)), patches)
    assert module.training
    assert all(weight.requires_grad for weight in module.parameters())
    np.testing.assert_allclose(features, small_network()(normalised(patches, 0.5, 0.2)), atol=1e-5)


@pytest.mark.parametrize(
    ("module", "message"), [(nn.Conv2d(3, 4, 1), "one vector a patch"), (nn.Linear(5, 5), "fails on patches of 32 px")]
)
def test_a_module_that_is_no_encoder_is_explained(module, message):
    with pytest.raises(UsageError, match=message):
        embed(module, tissue_patches(1, 32))


def test_a_model_that_takes_any_size_gives_what_timm_does_at_another(tmp_path):
    model, patches = save_timm(tmp_path, "test_vit", img_size=160, dynamic_img_size=True), tissue_patches(2, 96)
    model.reset_classifier(0)
    np.testing.assert_allclose(embed(tmp_path, patches), model(normalised(patches)), atol=1e-5)

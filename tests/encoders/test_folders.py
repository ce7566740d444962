"""Folders as users copy them, and the registry's rows on small stand-ins for their weights."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from featcache.encoders import weights
from featcache.encoders.registry import REGISTRY, stamp_name
from featcache.encoders.resolve import from_embedding, resolve
from featcache_stats.common.errors import DataError, UsageError
from tests.encoders.helpers import embed, normalised, save_timm, tissue_patches

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
PATCHES = tissue_patches(2, 32)


def save_transformers(folder, kind="Dinov2", head="Model", **changes):
    """Write a small model, with `changes` to its saved config, and return it."""
    torch.manual_seed(0)
    model = getattr(transformers, kind + head)(getattr(transformers, f"{kind}Config")(**SIZES))
    model.eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if "token" in name:
            weight.normal_()
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return model


def test_a_git_clone_of_midnight_gets_its_normalisation_and_pooling(tmp_path):
    tokens = save_transformers(tmp_path)(normalised(PATCHES, 0.5, 0.5)).last_hidden_state
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "config").write_text('[remote "origin"]\n\turl = https://huggingface.co/kaiko-ai/midnight\n')
    np.testing.assert_allclose(embed(tmp_path, PATCHES), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), atol=1e-5)


def test_a_snapshot_in_a_hub_cache_and_a_copy_of_it_are_recognised(tmp_path, monkeypatch):
    repository = tmp_path / f"models--{REGISTRY['kaiko-s16'].source.replace('/', '--')}"
    save_timm(repository / "snapshots" / "abc", "test_vit")
    shutil.copytree(repository / "snapshots" / "abc", tmp_path / "copy")
    assert resolve(repository / "snapshots" / "abc").mean == (0.5, 0.5, 0.5)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert resolve(tmp_path / "copy").name == "kaiko-s16"


@pytest.mark.parametrize(
    ("name", "changes", "card"),
    [
        ("Midnight-12k", {}, ""),
        ("model", {"_name_or_path": "kaiko-ai/midnight"}, ""),
        ("model", {"hidden_size": 1536}, ""),
        ("model", {}, 'AutoModel.from_pretrained("kaiko-ai/midnight")'),
    ],
)
def test_a_folder_that_only_looks_like_midnight_must_say_what_it_is(tmp_path, name, changes, card):
    folder = tmp_path / name
    save_transformers(folder, **changes)
    (folder / "README.md").write_text(card)
    with pytest.raises(DataError, match='"encoder": "midnight"'):
        resolve(folder)
    (folder / "featcache.json").write_text('{"encoder": "midnight"}')
    assert resolve(folder).pooling == "class+mean"
    (folder / "featcache.json").write_text('{"pooling": "class", "mean": [0, 0, 0], "std": [1, 1, 1]}')
    assert resolve(folder).embedding()["encoder"] == "transformers"


def test_a_copy_whose_config_is_enough_keeps_its_own_recipe(tmp_path):
    save_timm(tmp_path / "uni", "test_vit")
    assert resolve(tmp_path / "uni").embedding()["encoder"] == "timm"


def test_a_missing_normalisation_is_said(tmp_path, caplog):
    save_transformers(tmp_path)
    resolve(tmp_path)
    assert "states no normalisation" in caplog.text


@pytest.mark.parametrize("extra", [{}, {"architectures": ["Dinov2Model"]}, {"auto_map": {"AutoModel": "code.Model"}}])
def test_register_tokens_are_never_dropped(tmp_path, extra):
    model = save_transformers(tmp_path, "Dinov2WithRegisters", model_type="dinov2", **extra)
    with pytest.raises(DataError, match="register_tokens"):
        embed(tmp_path, PATCHES)
    (tmp_path / "featcache.json").write_text('{"architecture": "Dinov2WithRegistersModel"}')
    np.testing.assert_allclose(embed(tmp_path, PATCHES), model(normalised(PATCHES)).pooler_output, atol=1e-5)
    (tmp_path / "featcache.json").write_text('{"encoder": "hibou-b"}')
    images = normalised(PATCHES, (0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816))
    np.testing.assert_allclose(embed(tmp_path, PATCHES), model(images).pooler_output, atol=1e-5)


def test_a_masked_autoencoder_sees_the_whole_patch(tmp_path):
    save_transformers(tmp_path, "ViTMAE")
    unmasked = transformers.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0).requires_grad_(False)
    np.testing.assert_allclose(embed(tmp_path, PATCHES), unmasked(normalised(PATCHES))[0][:, 0], atol=1e-5)


@pytest.mark.parametrize(
    "preprocessor",
    [
        {"image_mean": 0.5, "image_std": 0.25},
        {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "do_normalize": False},
        {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "rescale_factor": 1 / 127.5},
    ],
)
def test_pixels_are_normalised_as_by_transformers_own_preprocessor(tmp_path, preprocessor):
    model = save_transformers(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    images = transformers.ViTImageProcessor(do_resize=False, **preprocessor)(list(PATCHES), return_tensors="pt")
    np.testing.assert_allclose(embed(tmp_path, PATCHES), model(**images).pooler_output, atol=1e-5)


def test_a_model_with_code_of_its_own_is_refused(tmp_path):
    save_transformers(tmp_path, auto_map={"AutoModel": "code.Model"})
    with pytest.raises(DataError, match="auto_map"):
        embed(tmp_path, PATCHES)


@pytest.mark.parametrize(
    ("head", "extra"), [("Model", "projection.weight"), ("ForImageClassification", "dinov2.embeddings.register_tokens")]
)
def test_a_classifier_may_be_left_out_but_nothing_else(tmp_path, head, extra):
    save_transformers(tmp_path, head=head)
    assert embed(tmp_path, PATCHES).shape == (2, 16)
    file = tmp_path / "model.safetensors"
    save_file({key: value.clone() for key, value in load_file(file).items()} | {extra: torch.ones(4, 16)}, file)
    with pytest.raises(DataError, match="does not take"):
        embed(tmp_path, PATCHES)


def test_plip_gives_clips_image_features(tmp_path):
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9, "intermediate_size": 8}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=SIZES)).eval()
    model.requires_grad_(False).save_pretrained(tmp_path)
    (tmp_path / "featcache.json").write_text('{"encoder": "plip"}')
    images = normalised(PATCHES, transformers.image_utils.OPENAI_CLIP_MEAN, transformers.image_utils.OPENAI_CLIP_STD)
    expected = model.visual_projection(model.vision_model(images).pooler_output)
    np.testing.assert_allclose(embed(tmp_path, PATCHES), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["gpfm", "openmidnight"])
def test_a_bare_file_of_weights_is_loaded_whole(tmp_path, monkeypatch, name):
    arguments = REGISTRY[name].arguments | {"depth": 1, "embed_dim": 48, "num_heads": 2}
    entry = replace(REGISTRY[name], arguments=arguments)
    monkeypatch.setitem(REGISTRY, name, entry)
    monkeypatch.setattr(weights, "fetch", lambda repository, file: tmp_path)
    model = timm.create_model(entry.architecture, **arguments).eval().requires_grad_(False)
    torch.save(model.state_dict(), tmp_path / entry.file)
    patches = tissue_patches(1, 224)
    np.testing.assert_allclose(embed(name, patches), model(normalised(patches)), atol=1e-4)
    assert from_embedding(resolve(name).embedding()) == resolve(name)
    torch.save({key: value for key, value in model.state_dict().items() if "ls1" not in key}, tmp_path / entry.file)
    with pytest.raises(DataError, match="could not be loaded"):
        embed(name, patches)


def test_a_pooling_is_in_the_recipe_and_the_name(tmp_path):
    save_timm(tmp_path / "vit", "test_vit")
    spec = resolve(tmp_path / "vit", pooling="class+mean")
    assert (spec.name, spec.embedding()["pooling"]) == ("vit-class-mean", "class+mean")
    assert resolve(tmp_path / "vit", pooling="model").name == "vit"
    with pytest.raises(UsageError, match='did you mean "class"'):
        resolve(tmp_path / "vit", pooling="clas")


@pytest.mark.parametrize(
    ("architecture", "arguments", "pooling"),
    [
        ("test_resnet", {}, "class"),
        ("test_resnet", {}, "mean"),
        ("test_convnext", {}, "third-stage"),
        ("test_vit", {"class_token": False, "global_pool": "avg", "reg_tokens": 1}, "class+mean"),
    ],
)
def test_a_pooling_that_the_network_lacks_is_refused(tmp_path, architecture, arguments, pooling):
    save_timm(tmp_path, architecture, **arguments)
    with pytest.raises(UsageError, match="pooling"):
        embed(tmp_path, PATCHES, pooling=pooling)


@pytest.mark.parametrize(
    ("name", "pooling", "expected"),
    [
        ("uni2-h", "class", "uni2"),
        ("virchow", "class+mean", "virchow-full"),
        ("virchow2", "class", "virchow2"),
        ("virchow2", "class+mean", None),
        ("resnet18", "model", None),
    ],
)
def test_stamps_names_follow_the_pooling(name, pooling, expected):
    assert stamp_name({"encoder": REGISTRY[name].source, "pooling": pooling}) == expected

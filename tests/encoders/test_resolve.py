import hashlib
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import timm
import torch
from torch import nn

from featcache.encoders.resolve import from_embedding, resolve
from featcache_stats.common.errors import DataError, UsageError
from tests.encoders.helpers import cosines, embed, normalised, save_timm, small_network, tissue_patches


def test_the_default_is_jiangs():
    spec = resolve("resnet18")
    assert (spec.source, spec.mpp, spec.patch_size) == ("timm/resnet18.tv_in1k", 1.0, 224)
    assert spec.weights == hashlib.sha256((spec.folder / "model.safetensors").read_bytes()).hexdigest()
    assert pickle.loads(pickle.dumps(spec)) == spec


@pytest.mark.parametrize("name", ["ResNet18", " resnet18.tv_in1k", "hf-hub:timm/resnet18.tv_in1k"])
def test_other_spellings_give_the_same_recipe_and_scale(name):
    assert (resolve(name).embedding(), resolve(name).mpp) == (resolve("resnet18").embedding(), 1.0)


def test_resolving_known_weights_needs_neither_torch_nor_a_network(monkeypatch):
    resolve("resnet18")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = """
import sys, numpy
from featcache.encoders.load import load_encoder
from featcache.encoders.resolve import from_embedding, resolve
from_embedding(resolve("resnet18.tv_in1k").embedding())
load_encoder(resolve("colors"), patch_size=8).embed(numpy.zeros((1, 8, 8, 3), "uint8"))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("virchov2", 'did you mean "virchow2"'),
        ("resnet18.no_such_tag", "unknown encoder"),
        ("./no/such/folder", "is not a folder"),
        ("", "is not a folder"),
        (3, "not int"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(UsageError, match=message):
        resolve(name)


def test_whatever_changes_a_vector_changes_the_recipe(tmp_path):
    variants = {
        "plain": {},
        "weights": {"seed": 1},
        "heads": {"num_heads": 4},
        "pooling": {"settings": {"pooling": "class+mean"}},
        "mean": {"settings": {"mean": [0.5, 0.5, 0.5]}},
    }
    for name, keywords in variants.items():
        save_timm(tmp_path / name, "test_vit", **keywords)
    specs = [*(resolve(tmp_path / name) for name in variants), resolve(tmp_path / "plain", stain="macenko")]
    assert len({json.dumps(spec.embedding()) for spec in specs}) == len(set(specs)) == 6


def test_a_moved_folder_keeps_its_recipe_which_names_no_folder(tmp_path):
    save_timm(tmp_path / "smith's model", "test_resnet")
    shutil.copytree(tmp_path / "smith's model", tmp_path / "copy")
    spec = resolve(tmp_path / "smith's model")
    assert spec.name == "smith-s-model"
    assert spec.embedding() == resolve(tmp_path / "copy").embedding()
    assert "smith" not in json.dumps(spec.embedding())


def test_a_recipe_leads_back_to_its_encoder_and_to_no_other(tmp_path):
    save_timm(tmp_path / "a", "test_vit", settings={"pooling": "class"})
    save_timm(tmp_path / "same", "test_vit")
    save_timm(tmp_path / "other", "test_vit", seed=1)
    embedding = json.loads(json.dumps(resolve(tmp_path / "a", stain="reinhard").embedding()))
    assert from_embedding(embedding, tmp_path / "same").embedding() == embedding
    with pytest.raises(UsageError, match="give the same one with `encoder`"):
        from_embedding(embedding)
    with pytest.raises(DataError, match="hash of its weights"):
        from_embedding(embedding, tmp_path / "other")
    with pytest.raises(DataError, match="imported"):
        from_embedding({"encoder": "imported"})


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", "{", "not valid JSON"),
        ("config.json", "{}", "neither timm's"),
        ("featcache.json", '{"mmp": 1}', '"mmp"'),
        ("featcache.json", '{"std": [0, 1, 1]}', '"std"'),
        ("featcache.json", '{"mean": [124, 116, 104]}', '"mean"'),
        ("featcache.json", '{"encoder": "virchov"}', 'did you mean "virchow"'),
        ("model.safetensors", None, "a model folder needs"),
    ],
)
def test_a_broken_folder_is_explained(tmp_path, file, content, message):
    save_timm(tmp_path, "test_resnet")
    (tmp_path / file).write_text(content) if content else (tmp_path / file).unlink()
    with pytest.raises(DataError, match=message):
        resolve(tmp_path)


def test_a_module_is_known_by_its_weights_settings_and_code():
    def pooled(reduce):
        class Pool(nn.Module):
            def forward(self, images):
                return images.mean((2, 3))

        class Edited(nn.Module):
            def forward(self, images):
                return images.amax((2, 3))

        Edited.__name__ = "Pool"
        return {"mean": Pool, "max": Edited}[reduce]()

    assert resolve(small_network()) == resolve(small_network().train())
    assert resolve(small_network()) != resolve(small_network(seed=1))
    assert resolve(pooled("mean")) == resolve(pooled("mean")) != resolve(pooled("max"))
    assert resolve(nn.LeakyReLU(0.1)) != resolve(nn.LeakyReLU(0.2))
    assert resolve(small_network().to(torch.bfloat16)) != resolve(small_network())


def test_a_timm_model_that_is_not_on_the_hub_is_fetched_once_by_timm(tmp_path, monkeypatch):
    model = timm.create_model("test_resnet").eval()
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    elsewhere = replace(timm.get_pretrained_cfg("test_resnet"), hf_hub_id=None, url=(tmp_path / "weights.pth").as_uri())
    monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, "test_resnet.r160_in1k", elsewhere)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))  # which may hold the real one
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    spec, patches = resolve("test_resnet"), tissue_patches(1, 64)
    monkeypatch.delattr(timm, "get_pretrained_cfg")
    assert from_embedding(spec.embedding()) == spec
    model.reset_classifier(0)
    assert cosines(embed(spec, patches), model(normalised(patches, spec.mean, spec.std)).detach()).min() > 0.999999

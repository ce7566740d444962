import json

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from featcache.encoders.load import load_encoder
from featcache.encoders.resolve import resolve
from featcache.encoders.spec import IMAGENET_MEAN, IMAGENET_STD
from featcache.synthetic.tissue import draw_tissue


def tissue_patches(count, side):
    return np.stack([draw_tissue(side, side, seed=seed, nuclei=3000, fill=1) for seed in range(count)])


def normalised(patches, mean=IMAGENET_MEAN, std=IMAGENET_STD):
    return torch.from_numpy((patches / 255 - mean) / std).float().permute(0, 3, 1, 2).contiguous()


def embed(source, patches, **keywords):
    return load_encoder(resolve(source, **keywords), patch_size=patches.shape[1], device="cpu").embed(patches)


def cosines(ours, theirs):
    return torch.cosine_similarity(torch.as_tensor(ours).double(), torch.as_tensor(theirs).double(), dim=-1).numpy()


def save_timm(folder, architecture, *, seed=0, settings=None, **arguments):
    """Write a small timm model with random weights as the hub would hold it, and return the model."""
    torch.manual_seed(seed)
    model = timm.create_model(architecture, **arguments).eval()
    folder.mkdir(parents=True, exist_ok=True)
    stated = {key: model.pretrained_cfg[key] for key in ("input_size", "fixed_input_size", "classifier", "first_conv")}
    stated |= {"mean": IMAGENET_MEAN, "std": IMAGENET_STD, "crop_pct": 0.5, "num_classes": model.num_classes}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": stated}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")
    if settings:
        (folder / "featcache.json").write_text(json.dumps(settings))
    return model


def small_network(seed=0, width=16):
    """Three stages of convolution, batch norm and ReLU, then the mean."""
    torch.manual_seed(seed)
    stages = [
        nn.Sequential(nn.Conv2d(inputs, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
        for inputs in (3, width, width)
    ]
    for stage in stages:
        nn.init.kaiming_normal_(stage[0].weight)
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()

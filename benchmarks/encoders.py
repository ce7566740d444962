"""Encoders on ready batches, on one CPU core, beside float32 timm at its best batch size. The patches are synthetic.

python -m benchmarks.encoders [NAME...]      resnet18, resnet50-clam, inception-v3, dinov2-s
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import timm
import torch
from numpy.typing import NDArray

from featcache.encoders.load import load_encoder
from featcache.encoders.resolve import resolve
from featcache.synthetic.tissue import draw_tissue

Pixels = NDArray[np.uint8]

# timm's own way to each encoder. The end-to-end target of ResNet-18, twice the tuned loop, is in benchmarks.extraction.
TIMM_ARGUMENTS = {
    "resnet18": {"num_classes": 0},
    "resnet50-clam": {"features_only": True, "out_indices": [3]},
    "inception-v3": {"num_classes": 0},
    "dinov2-s": {"img_size": 224},
}
BATCH_SIZES = (2, 4, 8)
PATCHES = 16
ROUNDS = 2


def plain(name: str) -> Callable[[int, Pixels], torch.Tensor]:
    spec = resolve(name)
    model = timm.create_model(spec.source.removeprefix("timm/"), pretrained=True, **TIMM_ARGUMENTS[name]).eval()
    model.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def embed(batch_size: int, patches: Pixels) -> torch.Tensor:
        images = ((torch.from_numpy(patches) / 255 - torch.tensor(spec.mean)) / torch.tensor(spec.std)).permute(
            0, 3, 1, 2
        )
        outputs = map(model, images.split(batch_size))
        return torch.cat([each[0].mean((2, 3)) if isinstance(each, list) else each for each in outputs])

    return embed


def rate(embed: Callable[[Pixels], object], patches: Pixels) -> float:
    started = time.process_time()
    embed(patches)
    return len(patches) / (time.process_time() - started)


def row(name: str) -> str:
    spec = resolve(name)
    side = spec.patch_size
    patches = np.stack([draw_tissue(side, side, seed=seed, nuclei=400 * seed, fill=0.8) for seed in range(PATCHES)])
    ours, theirs = load_encoder(spec, patch_size=side, device="cpu").embed, plain(name)
    cosine = torch.cosine_similarity(torch.from_numpy(ours(patches)).double(), theirs(4, patches).double()).min()
    ways = [ours, *(partial(theirs, size) for size in BATCH_SIZES)]
    fast, *rates = np.max([[rate(way, patches) for way in ways] for _ in range(ROUNDS)], axis=0)
    baseline = f"{max(rates):.1f} (batch {BATCH_SIZES[np.argmax(rates)]})"
    return f"| {name} | {fast:.1f} | {baseline} | {fast / max(rates):.2f} | {cosine:.7f} | ≥ 0.9×, cosine ≥ 0.9999 |"


def main(names: list[str]) -> None:
    if unknown := set(names) - TIMM_ARGUMENTS.keys():
        raise SystemExit(f"unknown encoder {', '.join(unknown)}; choose among {', '.join(TIMM_ARGUMENTS)}")
    torch.set_num_threads(1)
    print(
        "| Encoder | Patches a CPU-second | timm, channels-last | Ratio | Lowest cosine | Target |\n"
        + "| --- " * 6
        + "|"
    )
    for name in names or TIMM_ARGUMENTS:
        print(row(name), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

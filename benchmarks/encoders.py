"""Encoders on ready batches, on one CPU core, beside channels-last timm at its best batch size.

python -m benchmarks.encoders [NAME...] [--random]

The patches are real (Kather et al.) where ../shared/data is present, and otherwise synthetic. `vit-b` and `vit-l` are
shapes with random weights, as are all with --random, which downloads nothing. bfloat16 is timed only where native.

Targets: for transformers 1.8 times timm in float32 on AMD with AVX-512, and never slower; for ResNets twice timm in its
fastest precision; a cosine of 0.99999 in float32 and 0.9995 in bfloat16. `benchmarks.peer` times whole commands.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import save_file

from featcache.encoders.optimize import cpu
from featcache.encoders.resolve import resolve
from featcache.encoders.runtime import CpuEncoder
from featcache.encoders.spec import IMAGENET_MEAN, IMAGENET_STD, EncoderSpec
from featcache.synthetic.tissue import draw_tissue

Pixels = NDArray[np.uint8]

REAL_PATCHES = Path(__file__).resolve().parents[2] / "shared" / "data" / "patches" / "crc_val_he"


@dataclass(frozen=True)
class Case:
    architecture: str
    patches: int
    batch_sizes: tuple[int, ...]
    trained: bool = True
    pooling: str = "model"


CASES = {
    "resnet18": Case("resnet18", 32, (2, 8)),
    "resnet50-clam": Case("resnet50", 16, (2, 8), pooling="third-stage"),
    "dinov2-s": Case("vit_small_patch14_dinov2", 8, (2, 8)),
    "vit-b": Case("vit_base_patch16_224", 8, (4,), trained=False),
    "vit-l": Case("vit_large_patch16_224", 4, (4,), trained=False),
}


def patches_of_tissue(count: int) -> Pixels:
    files = sorted(REAL_PATCHES.glob("*.jpg"))
    if not files:
        return np.stack([draw_tissue(224, 224, seed=seed, nuclei=400 * seed, fill=0.8) for seed in range(count)])
    chosen = np.linspace(0, len(files) - 1, count).astype(int)
    return np.stack([np.asarray(Image.open(files[index]).convert("RGB").resize((224, 224))) for index in chosen])


def encoder_source(name: str, scratch: Path, *, random: bool = False) -> str:
    """What `--encoder` takes for this case: its name, or a new folder of random weights."""
    case = CASES[name]
    if case.trained and not random:
        return name
    torch.manual_seed(0)
    model = timm.create_model(case.architecture, num_classes=0)
    folder = scratch / name
    folder.mkdir()
    stated = {"input_size": [3, 224, 224], "mean": IMAGENET_MEAN, "std": IMAGENET_STD, "num_classes": 0}
    (folder / "config.json").write_text(json.dumps({"architecture": case.architecture, "pretrained_cfg": stated}))
    (folder / "featcache.json").write_text(json.dumps({"pooling": case.pooling}))
    save_file(model.state_dict(), folder / "model.safetensors")
    return str(folder)


def timm_model(spec: EncoderSpec) -> Any:
    model: Any = timm.create_model(f"local-dir:{spec.folder}", pretrained=True)
    model.reset_classifier(0)
    if spec.pooling == "third-stage":
        model.layer4 = torch.nn.Identity()
    if isinstance(model, timm.models.VisionTransformer):
        model.set_input_size(img_size=(224, 224))
    return model.eval().to(memory_format=torch.channels_last)


@torch.no_grad()
def with_timm(model: Any, batch_size: int, autocast: bool, patches: Pixels) -> torch.Tensor:
    images = (torch.from_numpy(patches) / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        return torch.cat([model(batch) for batch in images.permute(0, 3, 1, 2).split(batch_size)])


def timed(embed: Callable[[Pixels], Any], patches: Pixels) -> tuple[float, torch.Tensor]:
    """The better of two rates, in patches for each CPU-second, and the features."""
    seconds = []
    for _ in range(2):
        started = time.process_time()
        features = embed(patches)
        seconds.append(time.process_time() - started)
    return len(patches) / min(seconds), torch.as_tensor(features).double()


def compare(name: str, spec: EncoderSpec) -> None:
    case = CASES[name]
    patches = patches_of_tissue(case.patches)
    model = timm_model(spec)
    expected = None
    for precision in ("float32", "bfloat16") if cpu.has_bfloat16() else ("float32",):
        autocast = precision == "bfloat16"
        plain = [timed(partial(with_timm, model, size, autocast), patches) for size in case.batch_sizes]
        theirs = max(rate for rate, _ in plain)
        expected = plain[0][1] if expected is None else expected
        encoder = CpuEncoder(spec, 224, precision)
        ours, features = timed(encoder.embed, patches)
        cosine = torch.cosine_similarity(features, expected).min()
        cells = f"{encoder.precision} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} | {cosine:.7f}"
        print(f"| {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--random", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{'Real' if REAL_PATCHES.is_dir() else 'Synthetic'} patches; {torch.backends.cpu.get_cpu_capability()}\n")
    print("| Encoder | Precision | Patches a CPU-second | timm | Ratio | Least cosine to float32 timm |")
    print("| --- " * 6 + "|")
    for name in options.names or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, resolve(encoder_source(name, Path(scratch), random=options.random)))


if __name__ == "__main__":
    main()

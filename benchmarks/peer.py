"""featcache beside LazySlide at its fastest settings, on a synthetic 40× slide: 224 px at 0.5 µm/px, on the CPU.

python -m benchmarks.peer PYTHON [NAME...] [--scale 1] [--compile]

PYTHON is the interpreter of an environment with lazyslide and timm, and the names are those of `benchmarks.encoders`.
Both tools get the same weights. Rates leave out imports and the loading of the model, except in the last column. Each
encoder takes about a minute on two cores; give more cores a larger --scale. The target for transformers, with native
bfloat16, is twice LazySlide's best row.
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.encoders import CASES, encoder_source
from benchmarks.extraction import extract
from benchmarks.extraction_slides import SLIDES, slide
from featcache.encoders.optimize import cpu
from featcache.encoders.resolve import resolve

# Enough for about 15 seconds on two cores.
PATCHES = {"resnet18": 900, "resnet50-clam": 400, "dinov2-s": 200, "vit-b": 80, "vit-l": 30}

SCRIPT = """
import json, sys, time
import lazyslide, timm, torch
from torchvision.transforms import v2
from wsidata import open_wsi

path, folder, pooling, settings = sys.argv[1:]
model = timm.create_model(f"local-dir:{folder}", pretrained=True)
model.reset_classifier(0)
if pooling == "third-stage":
    model.layer4 = torch.nn.Identity()
if hasattr(model, "set_input_size"):
    model.set_input_size(img_size=(224, 224))
model.eval().to(memory_format=torch.channels_last)
model.register_forward_hook(lambda model, images, features: features.float())  # NumPy has no bfloat16
normalise = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])
for keywords in json.loads(settings):
    for _ in range(2 if keywords.get("compile") else 1):  # the first compiles
        started = time.perf_counter()
        wsi = open_wsi(path, store=None)
        lazyslide.pp.find_tissues(wsi)
        lazyslide.pp.tile_tissues(wsi, 224, mpp=0.5)
        lazyslide.tl.feature_extraction(
            wsi, model, transform=transform, device="cpu", pbar=False, autocast_dtype=torch.bfloat16, **keywords
        )
    print("rate", len(wsi["tiles"]), time.perf_counter() - started)
"""


def slide_of(patches: int) -> Path:
    """A slide with about this many patches of tissue."""
    kind = SLIDES["40x-for-networks"]
    side = round(224 * 0.5 / kind.mpp * (patches / kind.fill) ** 0.5)
    SLIDES[f"40x-{patches}-patches"] = replace(kind, width=side, height=side)
    return slide(f"40x-{patches}-patches")


def compare(name: str, options: argparse.Namespace, scratch: Path) -> None:
    path = slide_of(round(options.scale * PATCHES[name]))
    source = encoder_source(name, scratch)
    spec = resolve(source)
    precisions = ("float32", "bfloat16") if cpu.has_bfloat16() else ("float32",)
    settings = [{"batch_size": 8, "amp": precision == "bfloat16", "compile": False} for precision in precisions]
    if options.compile:
        settings.append(settings[-1] | {"compile": True})
    words = [options.python, "-c", SCRIPT, str(path), str(spec.folder), spec.pooling, json.dumps(settings)]
    output = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout
    timings = [line.split()[1:] for line in output.splitlines() if line.startswith("rate ")]
    rates = [int(patches) / float(seconds) for patches, seconds in timings]
    for keywords, (patches, _), rate in zip(settings, timings, rates, strict=True):
        form = ("autocast" if keywords["amp"] else "float32") + ", compiled" * keywords["compile"]
        print(f"| {name} | LazySlide, {form} | {patches} | {rate:.1f} | | |", flush=True)
    for precision in precisions:
        run = extract(scratch, path, "--encoder", source, "--device", "cpu", "--mpp", 0.5, "--precision", precision)
        cells = f"{run.patches} | {run.loaded_rate:.1f} | {run.loaded_rate / max(rates):.2f} | {run.rate:.1f}"
        print(f"| {name} | featcache, {precision} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--compile", action="store_true", help="also time LazySlide with torch.compile")
    options = parser.parse_args()
    print("| Encoder | Tool | Patches | Patches/s | Times LazySlide's best | With start-up |\n" + "| --- " * 6 + "|")
    for name in options.names or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, options, Path(scratch))


if __name__ == "__main__":
    main()

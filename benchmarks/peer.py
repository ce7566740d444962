"""featcache beside LazySlide, on one synthetic 40× slide: ResNet-18, 224 px at 0.5 µm/px, on the CPU.

python -m benchmarks.peer PYTHON      the interpreter of an environment with lazyslide and timm
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.extraction import extract
from benchmarks.extraction_slides import slide

# Timed from opening the slide, so LazySlide's imports are not counted, while featcache's whole command is.
SCRIPT = """
import sys, time
import lazyslide, timm, torch
from wsidata import open_wsi
from torchvision.transforms import v2

path, tuned = sys.argv[1], sys.argv[2] == "tuned"
settings = {"model": "resnet18.tv_in1k"}
if tuned:
    model = timm.create_model(settings["model"], pretrained=True, num_classes=0).eval()
    normalise = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise]
    settings = {"model": model.to(memory_format=torch.channels_last), "transform": v2.Compose(steps), "batch_size": 8}
started = time.perf_counter()
wsi = open_wsi(path, store=None)
lazyslide.pp.find_tissues(wsi)
lazyslide.pp.tile_tissues(wsi, 224, mpp=0.5)
lazyslide.tl.feature_extraction(wsi, device="cpu", pbar=False, **settings)
print(len(wsi["tiles"]), time.perf_counter() - started)
"""


def main(python: str) -> None:
    path = slide("40x-for-networks")
    with tempfile.TemporaryDirectory() as scratch:
        ours = extract(Path(scratch), path, "--device", "cpu", "--mpp", 0.5)
    print("| Tool | Patches | Patches/s | featcache's ratio |\n| --- | --- | --- | --- |")
    print(f"| featcache | {ours.patches:,} | {ours.rate:.0f} | |")
    for mode in ("defaults", "tuned"):
        output = subprocess.run(
            [python, "-c", SCRIPT, path, mode], stdout=subprocess.PIPE, text=True, check=True
        ).stdout
        patches, seconds = map(float, output.split()[-2:])
        print(f"| LazySlide, {mode} | {patches:,.0f} | {patches / seconds:.0f} | {ours.rate * seconds / patches:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1])

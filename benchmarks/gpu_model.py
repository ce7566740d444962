"""ViT-L/16 on ready batches on a GPU: featcache beside autocast and `torch.compile`. Weights and pixels are random.

python -m benchmarks.gpu_model [--batch 128] [--depth 24] [--device cuda]

The target is to be no slower than `torch.compile`.
"""

import argparse
import copy
import time
from collections.abc import Callable

import timm
import torch
from torch import Tensor, nn

from featcache.encoders.exact import exact_float32
from featcache.encoders.modules import from_module
from featcache.encoders.networks import Network
from featcache.encoders.optimize.trial import Autocast, in_float16

Forward = Callable[[Tensor], Tensor]
SECONDS = 1.5


def make_network(depth: int, device: torch.device) -> Network:
    torch.manual_seed(0)
    with device:
        model = timm.create_model("vit_large_patch16_224", depth=depth, init_values=0.1, num_classes=0)
    return Network(model, from_module(nn.Identity()), 224, 224).to(device).eval().requires_grad_(False)


def compiled_in_float16(network: Network) -> Forward:
    model = copy.deepcopy(network.backbone).half()
    return torch.compile(lambda pixels: model(((pixels - network.shift) * network.scale).permute(0, 3, 1, 2).half()))


def rate(forward: Forward, pixels: Tensor) -> float:
    forward(pixels).cpu()
    batches = 0
    started = time.perf_counter()
    while time.perf_counter() - started < SECONDS:
        for _ in range(4):
            features = forward(pixels)
        features.cpu()
        batches += 4
    return batches * len(pixels) / (time.perf_counter() - started)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--depth", type=int, default=24)
    parser.add_argument("--device", type=torch.device, default="cuda")
    options = parser.parse_args()
    network = make_network(options.depth, options.device)
    pixels = torch.randint(256, (options.batch, 224, 224, 3), dtype=torch.uint8, device=options.device)
    with exact_float32:
        expected = network(pixels[:16]).double()
    print("| Form | Patches/s | Least cosine to float32 | Seconds to the first batch |\n" + "| --- " * 4 + "|")
    forms: dict[str, Callable[[], Forward]] = {
        "featcache": lambda: in_float16(network, pixels[:3]),
        "Autocast": lambda: Autocast(network),
        "`torch.compile`, float16 weights": lambda: compiled_in_float16(network),
    }
    for name, make in forms.items():
        started = time.perf_counter()
        forward = make()
        cosine = torch.cosine_similarity(forward(pixels)[:16].double(), expected).min().item()
        ready = time.perf_counter() - started
        print(f"| {name} | {rate(forward, pixels):,.0f} | {cosine:.6f} | {ready:.1f} |", flush=True)


if __name__ == "__main__":
    main()

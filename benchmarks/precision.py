"""How far 16-bit arithmetic moves an encoder's features, and the scores of a model that was trained in float32.

python -m benchmarks.precision [ENCODER]      a vision transformer; dinov2-s by default

The patches are the 70 real ones of Kather et al. in ../shared/data, each also mirrored. Bags are drawn from them, and
half hold tumour. The 16-bit products are emulated, so that any CPU can run this: inputs, weights and outputs are
rounded, and sums are kept in float32, as the hardware does. A precision may be a default only if scores move by under
0.01 of their spread.
"""

import sys
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from benchmarks.encoders import REAL_PATCHES
from featcache.encoders.networks import Network, build_network
from featcache.encoders.optimize import linear, transformer
from featcache.encoders.resolve import resolve
from featcache.mil.estimators import MILClassifier

HEADS = ("mean", "abmil", "max")
BAGS = 160
BAG_SIZE = 50


class EmulatedLinear(linear.TorchLinear):
    def __init__(self, affine, dtype: torch.dtype, *, gelu: bool = False) -> None:
        super().__init__(affine, dtype, gelu=gelu)
        self.dtype = dtype
        self.weight = self.weight.float()
        self.bias = self.bias.float()

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return super().forward(rows.to(self.dtype)).to(self.dtype)


def emulated_attention(*tensors: torch.Tensor, attend=torch.nn.functional.scaled_dot_product_attention) -> torch.Tensor:
    return attend(*(tensor.float() for tensor in tensors)).to(tensors[0].dtype)


@torch.no_grad()
def embed(network: Network, pixels: torch.Tensor, dtype: torch.dtype) -> NDArray[np.float16]:
    """The features as the cache would hold them."""
    with (
        patch.object(transformer, "fastest_linear", EmulatedLinear),
        patch.object(torch.nn.functional, "scaled_dot_product_attention", emulated_attention),
    ):
        fused = transformer.fuse_transformer(network, dtype)
        assert fused is not None, "this encoder is no plain vision transformer"
        return torch.cat([fused(batch) for batch in pixels.split(8)]).half().numpy()


def draw_bags(is_tumour: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each bag has a mixture of tissues of its own, and in every other one a fifth is tumour."""
    rng = np.random.default_rng(0)
    labels = np.arange(BAGS) % 2
    others = np.flatnonzero(~is_tumour)
    rows = np.stack([rng.choice(others, BAG_SIZE, p=rng.dirichlet(np.full(len(others), 0.2))) for _ in labels])
    rows[1::2, : BAG_SIZE // 5] = rng.choice(np.flatnonzero(is_tumour), (BAGS // 2, BAG_SIZE // 5))
    return rows, labels


def main(name: str = "dinov2-s") -> None:
    files = sorted(REAL_PATCHES.glob("*.jpg"))
    pixels = torch.from_numpy(
        np.stack([np.asarray(Image.open(file).convert("RGB").resize((224, 224))) for file in files])
    )
    pixels = torch.cat([pixels, pixels.flip(2)])
    network, _ = build_network(resolve(name), 224)
    exact = embed(network, pixels, torch.float32)
    rows, labels = draw_bags(np.tile([file.name.startswith("TUM") for file in files], 2))
    training, testing = np.split(rows, 2)
    models = [MILClassifier(head=head).fit(list(exact[training]), labels[: len(training)]) for head in HEADS]
    print("Scores' moves are shares of their standard deviation: the root mean square, and the largest.\n")
    print(f"| Precision | Least cosine | {' | '.join(f'`{head}`' for head in HEADS)} |\n" + "| --- " * 5 + "|")
    for dtype in (torch.bfloat16, torch.float16):
        rounded = embed(network, pixels, dtype)
        cells = [f"{torch.cosine_similarity(torch.tensor(rounded).double(), torch.tensor(exact).double()).min():.6f}"]
        for model in models:
            scores = model.predict_proba(list(exact[testing]))[:, 1]
            moves = np.abs(model.predict_proba(list(rounded[testing]))[:, 1] - scores) / scores.std()
            cells.append(f"{np.sqrt(np.mean(moves**2)):.4f}, {moves.max():.4f}")
        print(f"| {str(dtype).removeprefix('torch.')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

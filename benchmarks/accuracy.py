"""The heads' accuracy with their defaults: the pooled out-of-sample AUC, as a mean and a range over seeds.

python -m benchmarks.accuracy [musk] [patches] [planted] [diffuse]

`musk` and `patches` need the public data in ../shared/data, and `patches` needs ResNet-18's weights.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import featcache
from benchmarks.planted import planted_bags
from featcache.encoders.load import load_encoder
from featcache.encoders.resolve import resolve

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
HEADS = ("auto", "linear", "mean", "extremes", "max", "abmil", "transmil")

Cohort = tuple[Sequence[np.ndarray], Sequence[int]]


def row(name: str, cohort: Callable[[int], Cohort], *, seeds: int, repeats: int, heads: Sequence[str] = HEADS) -> None:
    found: dict[str, list[float]] = {head: [] for head in heads}
    for seed in range(seeds):
        bags, labels = cohort(seed)
        for head in heads:
            found[head].append(featcache.MILClassifier(head, repeats=repeats, seed=seed).fit(bags, labels).cv_metric_)
    cells = {
        head: f"{np.mean(aucs):.3f}" + f" ({min(aucs):.3f} to {max(aucs):.3f})" * (seeds > 1)
        for head, aucs in found.items()
    }
    print(f"| {name} | {seeds} × {4 * repeats} | {' | '.join(cells.get(head, '') for head in HEADS)} |", flush=True)


def musk() -> None:
    table = pd.read_csv(SHARED / "mil" / "musk1.csv", header=None)
    bags = [bag.iloc[:, 2:].to_numpy(np.float16) for _, bag in table.groupby(1)]
    labels = table.groupby(1)[0].max().tolist()
    row("Musk1 (target: 0.93 with `abmil`)", lambda seed: (bags, labels), seeds=3, repeats=8, heads=HEADS[:-1])
    row("Musk1", lambda seed: (bags, labels), seeds=1, repeats=4, heads=HEADS[-1:])


@cache
def _tissue() -> tuple[np.ndarray, np.ndarray]:
    """Embed 8 flips and turns of each real patch. Return the (patches, 8, 512) features, and which are tumour."""
    paths = sorted((SHARED / "patches" / "crc_val_he").glob("*.jpg"))
    encoder = load_encoder(resolve("resnet18"), patch_size=224)
    images = np.stack([np.asarray(Image.open(path).convert("RGB").resize((224, 224))) for path in paths])
    views = [np.rot90(side, turns, (1, 2)) for side in (images, images[:, ::-1]) for turns in range(4)]
    features = np.stack([encoder.embed(np.ascontiguousarray(view)) for view in views], axis=1)
    return features.astype(np.float16), np.array([path.name.startswith("TUM") for path in paths])


def patches() -> None:
    """The bags are drawn from 70 patches, so the same patch is on both sides of a split: this tests pooling only."""

    def cohort(seed: int) -> Cohort:
        features, tumour = _tissue()
        rng = np.random.default_rng(seed)
        bags = []
        for patient in range(80):
            mixture = rng.dirichlet(np.full((~tumour).sum(), 0.2))
            chosen = rng.choice(np.flatnonzero(~tumour), 50, p=mixture)
            chosen[: 2 * (patient % 2)] = rng.choice(np.flatnonzero(tumour), 2 * (patient % 2))
            bags.append(rng.permutation(features[chosen, rng.integers(8, size=50)]))
        return bags, [patient % 2 for patient in range(80)]

    row("80 bags of 50 real H&E patches; half hold 2 of tumour", cohort, seeds=3, repeats=1)


def planted() -> None:
    for distance, stain in ((8, 0.1), (5, 0.0)):

        def cohort(seed: int, distance: float = distance, stain: float = stain) -> Cohort:
            bags = list(planted_bags(296, distance=distance, stain=stain, seed=seed + 1))
            return bags, [patient % 2 for patient in range(296)]

        name = f"Synthetic, 296 × 2,000 × 512: 1% of patches moved by {distance} SD; patients differ by {stain} SD"
        row(name, cohort, seeds=1, repeats=1, heads=HEADS[:-1])


def diffuse() -> None:
    """The signal is in every patch, which favours the heads that average."""

    def cohort(seed: int) -> Cohort:
        bags = list(planted_bags(200, patches=300, width=64, distance=0, stain=0.2, seed=seed + 1))
        for bag in bags[1::2]:
            bag[:, :4] += 0.2
        return bags, [patient % 2 for patient in range(200)]

    name = "Synthetic, 200 × 300 × 64: every patch moved by 0.4 SD; patients differ by 0.2 SD"
    row(name, cohort, seeds=2, repeats=2, heads=HEADS[:-1])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (musk, patches, planted, diffuse)}
    print(f"| Bags | Seeds × splits | {' | '.join(f'`{head}`' for head in HEADS)} |\n|{' --- |' * (len(HEADS) + 2)}")
    for name in sys.argv[1:] or parts:
        parts[name]()

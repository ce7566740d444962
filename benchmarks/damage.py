"""How surely damage to a real slide's JPEG tiles is noticed: by the check of their structure, and by libjpeg.

python -m benchmarks.damage SLIDE
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from featcache.slides.jpeg_streams import Header, is_well_formed
from featcache.slides.tiff import TiffReader

BLOCK = 4096
# From a random generator and all tiles end to end, what takes a block's place. None cuts the tiles short there.
DAMAGES: dict[str, Callable[[np.random.Generator, bytes], bytes | None]] = {
    "cut short": lambda rng, content: None,
    "zeros": lambda rng, content: bytes(BLOCK),
    "bytes of 255": lambda rng, content: b"\xff" * BLOCK,
    "random bytes": lambda rng, content: rng.bytes(BLOCK),
    "text": lambda rng, content: rng.integers(32, 127, BLOCK, np.uint8).tobytes(),
    "a block of another tile": lambda rng, content: content[rng.integers(len(content) - BLOCK) :][:BLOCK],
}


def _tiles(slide: TiffReader) -> list[bytes]:
    return [tile for (tile,) in slide.stored(0, list(np.ndindex(slide.levels[0].rows, slide.levels[0].columns)))]


def missed(path: Path, damage: str, blocks: int) -> tuple[int, int, int]:
    """Damage one block at a time. Count the changed tiles that each check passes, and all the changed tiles."""
    rng = np.random.default_rng(0)
    verdicts = []
    with closing(TiffReader(path)) as slide:
        level = slide.tiff_levels[0]
        tiles = _tiles(slide)
        header = Header.of(tiles[0], level.page.jpegtables)
        content = b"".join(tiles)
        ends = np.cumsum([len(tile) for tile in tiles])
        for start in rng.integers(len(content) - BLOCK, size=blocks):
            block = DAMAGES[damage](rng, content)
            changed = content[:start] if block is None else content[:start] + block + content[start + BLOCK :]
            for index in range(*np.searchsorted(ends, [start, start + BLOCK - 1], "right") + np.array([0, 1])):
                tile = changed[ends[index] - len(tiles[index]) : ends[index]]
                if tile != tiles[index]:
                    verdicts.append((is_well_formed(tile, header), level.is_intact([tile])))
    by_structure, by_libjpeg = np.sum(verdicts, axis=0).tolist()
    return by_structure, by_libjpeg, len(verdicts)


def main(path: Path) -> None:
    print(
        "| A block of 4 kB | Tiles changed | Missed by the structure | Missed by libjpeg |\n| --- | --- | --- | --- |"
    )
    for damage in DAMAGES:
        by_structure, by_libjpeg, changed = missed(path, damage, 2000)
        print(f"| {damage} | {changed:,} | {by_structure / changed:.1%} | {by_libjpeg / changed:.1%} |")
    with closing(TiffReader(path)) as slide:
        level = slide.tiff_levels[0]
        tiles = _tiles(slide)
        header = Header.of(tiles[0], level.page.jpegtables)
        checks = {
            "structure": lambda tile: is_well_formed(tile, header),
            "libjpeg": lambda tile: level.is_intact([tile]),
        }
        for name, check in checks.items():
            started = time.process_time()
            passed = np.mean([check(tile) for tile in tiles * 20])
            print(f"{name}: {(time.process_time() - started) / len(tiles) / 20e-6:.0f} µs a tile, {passed:.1%} pass")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

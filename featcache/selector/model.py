"""A trained selector: a logistic model on an encoder's features, stored as one JSON file."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from featcache_stats.common.errors import DataError
from featcache_stats.common.options import Location
from featcache_stats.common.outputs import OutputKind, head_matches

FILE = "selector.json"
SELECTOR = OutputKind("a selector", recognise=head_matches(r'\{"bias": [-+.\de]+, "embedding": \{.*\}, "weights": \['))


@dataclass(frozen=True)
class Selector:
    """`embedding` is the recipe of the features that it takes."""

    embedding: dict[str, Any]
    weights: tuple[float, ...]
    bias: float

    @classmethod
    def load(cls, location: Location) -> Self:
        """Read the folder that `fit-selector` wrote, or the file in it."""
        path = Path(location) / FILE if Path(location).is_dir() else Path(location)
        try:
            return TypeAdapter(cls).validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            raise DataError(f"{location}: no selector here; give the folder that `fit-selector` wrote") from None

    def save(self, folder: Path) -> None:
        with SELECTOR.writing(folder / FILE) as partial:
            partial.write_bytes(self._text())

    @property
    def digest(self) -> str:
        return hashlib.sha256(self._text()).hexdigest()

    def score(self, features: NDArray[np.floating]) -> NDArray[np.float32]:
        """The probability that each patch would have been marked as included."""
        logits = features.astype(np.float64) @ np.array(self.weights) + self.bias
        return np.exp(-np.logaddexp(0, -logits)).astype(np.float32)

    def _text(self) -> bytes:
        return json.dumps(asdict(self), sort_keys=True).encode()

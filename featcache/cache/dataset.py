"""A set's slides as a torch Dataset."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from featcache.cache.slide import SlideRecord
from featcache.cache.slide_store import SlideStore


class SlideDataset(Dataset[dict[str, Any]]):
    """One item a slide. It holds no open file, so a DataLoader's workers can share it."""

    def __init__(self, store: SlideStore, records: Sequence[SlideRecord]) -> None:
        self._store = store
        self.records = list(records)

    @property
    def slide_ids(self) -> list[str]:
        return [record.slide_id for record in self.records]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> dict[str, Any]:
        record = self.records[index]
        item = {"slide_id": record.slide_id, "features": self._tensor(record, "features").float()}
        if "coords" in record.shapes:
            item["coords"] = self._tensor(record, "coords").long()
        return item

    def _tensor(self, record: SlideRecord, array: str) -> Any:
        return torch.from_numpy(self._store.whole(record, array))

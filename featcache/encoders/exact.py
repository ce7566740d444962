"""Keeping float32 exact. By default cuDNN rounds it to TF32, and a program may have let torch round its products."""

import threading
from typing import Any

import torch


class _ExactFloat32:
    """A context for any number of threads. The settings are global, so the last thread to leave restores them."""

    def __init__(self) -> None:
        backends: Any = torch.backends
        self._settings = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv]
        self._lock = threading.Lock()
        self._inside = 0
        self._before: list[str] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._inside == 0:
                self._before = [setting.fp32_precision for setting in self._settings]
                for setting in self._settings:
                    setting.fp32_precision = "ieee"
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                for setting, before in zip(self._settings, self._before, strict=True):
                    setting.fp32_precision = before


exact_float32 = _ExactFloat32()

"""Which library is fastest on this CPU. It follows from the CPU's make, not from a timing, so that results repeat."""

from functools import cache

import torch
from llvmlite import binding


@cache
def _has(feature: str) -> bool:
    try:
        return bool(binding.get_host_cpu_features().get(feature))
    except RuntimeError:  # LLVM cannot ask every CPU
        return False


def is_amd() -> bool:
    return _has("sse4a") and _has("avx2")


def has_onednn() -> bool:
    """Whether oneDNN's kernels for x86 can be used."""
    return torch.backends.mkldnn.is_available() and _has("avx2")


def mkl_is_slow() -> bool:
    """MKL, which does torch's float32 products, leaves AVX-512 unused on AMD's CPUs, and so runs at half speed."""
    return has_onednn() and is_amd() and _has("avx512f")


def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively."""
    return has_onednn() and _has("avx512bf16")

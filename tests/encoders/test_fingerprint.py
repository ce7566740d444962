import subprocess
import sys
from dataclasses import dataclass
from functools import partial, wraps
from types import MethodType, SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import transformers
from torch import nn

from featcache.encoders.fingerprint import _Surroundings
from featcache.encoders.resolve import resolve
from featcache_stats.common.errors import UsageError
from tests.encoders.helpers import embed, small_network, tissue_patches

SCALE = 1
SEEN = []


def pooled(images, normalize=False):
    return images.mean((2, 3)) * (2 if normalize else 1)


def scaled(images):
    return images.mean((2, 3)) * SCALE


def with_attributes(module=None, **attributes):
    module = module or nn.Identity()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def hooked(flag, kind):
    module = small_network()
    getattr(module[0], kind)(lambda *arguments: None if flag else arguments[-1])
    return module


def with_default(flag):
    class Net(nn.Module):
        def forward(self, images, *, normalize=flag):
            return pooled(images, normalize)

    return Net()


def with_class_attribute(flag):
    class Net(nn.Module):
        normalize = flag

        def forward(self, images):
            return self.pool(images)

        def pool(self, images):
            return pooled(images, self.normalize)

    return Net()


def decorated(flag):
    def decorate(method):
        @wraps(method)
        def wrapper(self, images):
            return method(self, images) * flag

        return wrapper

    class Net(nn.Module):
        @torch.no_grad()
        @decorate
        def forward(self, images):
            return images

    return Net()


class Configured(nn.Module):
    def __init__(self, setting):
        super().__init__()
        self.setting = setting

    def forward(self, images):
        return images, self.setting


@dataclass(slots=True)
class Pooler:
    normalize: bool

    def __call__(self, images):
        return pooled(images, self.normalize)


def closing_over(value):
    return with_attributes(forward=lambda images: (images, value))


def bound(flag):
    module = nn.Identity()
    return with_attributes(module, forward=MethodType(lambda self, images: pooled(images, flag), module))


def with_index(flag):
    class Net(nn.Module):
        forward = (lambda self, images: images[..., 0]) if flag else (lambda self, images: images[..., 1])

    return Net()


VARIANTS = {
    "index after an ellipsis": with_index,
    "partial": lambda flag: with_attributes(forward=partial(pooled, normalize=flag)),
    "partial of a library's function": lambda flag: with_attributes(forward=partial(torch.mean, dim=1 + flag)),
    "closure": closing_over,
    "closure over a module": lambda flag: closing_over(small_network(seed=flag)),
    "bound method": bound,
    "callable object": lambda flag: with_attributes(forward=Pooler(flag)),
    "default": with_default,
    "class attribute": with_class_attribute,
    "decorator": decorated,
    "hook": lambda flag: hooked(flag, "register_forward_hook"),
    "pre-hook": lambda flag: hooked(flag, "register_forward_pre_hook"),
    "dict": lambda flag: Configured({"normalize": flag}),
    "set": lambda flag: Configured({"class", "mean"} if flag else {"class"}),
    "list with None": lambda flag: Configured([None, flag]),
    "namespace": lambda flag: Configured(SimpleNamespace(normalize=flag)),
    "tensor that is no buffer": lambda flag: Configured(torch.tensor(float(flag))),
    "array": lambda flag: Configured(np.full(2000, 0.0) + flag * (np.arange(2000) == 1000)),
    "slice": lambda flag: Configured(slice(flag, None)),
    "dtype": lambda flag: Configured(torch.float16 if flag else torch.float32),
    "built-in function": lambda flag: Configured(torch.mean if flag else torch.amax),
}  # fmt: skip


@pytest.mark.parametrize("make", VARIANTS.values(), ids=VARIANTS)
def test_whatever_the_forward_pass_reaches_is_in_the_fingerprint(make):
    assert resolve(make(True)) == resolve(make(True)) != resolve(make(False))


def test_a_global_of_a_helper_is_in_the_fingerprint(monkeypatch):
    module = with_attributes(forward=lambda images: scaled(images))
    before = resolve(module)
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert resolve(module) != before


def test_a_method_replaced_in_a_librarys_class_is_in_the_fingerprint(monkeypatch):
    before = resolve(nn.Flatten())
    monkeypatch.setattr(nn.Flatten, "forward", lambda self, images: pooled(images))
    assert resolve(nn.Flatten()) != before


def test_a_record_of_calls_is_not_in_the_fingerprint():
    counts = {"patches": 0}

    class Counting(nn.Module):
        calls = 0

        def forward(self, images):
            Counting.calls += 1
            counts["patches"] += len(images)
            SEEN.append(len(images))
            return images.mean((2, 3))

    before = resolve(Counting())
    embed(before, tissue_patches(1, 32))
    assert Counting.calls > 0
    assert resolve(Counting()) == before


def test_modules_without_such_settings_keep_their_released_fingerprints():
    assert resolve(small_network()).network == "2a8072596ef6a687"


def test_a_wrapper_that_reaches_nothing_else_adds_nothing_to_its_fingerprint():
    class Wrapper(nn.Module):
        note = "unused"

        def __init__(self, width=3):
            super().__init__()
            self.model = timm.create_model("test_vit")
            self.other = transformers.ViTModel(transformers.ViTConfig(hidden_size=12, num_hidden_layers=1))

        @torch.no_grad()
        def forward(self, images, mask=None):
            return nn.functional.normalize(self.model.forward_features(images)[:, 0])

    assert _Surroundings(Wrapper()).describe() == []


@pytest.mark.slow
def test_fingerprints_are_the_same_in_another_process():
    code = "from tests.encoders.test_fingerprint import *; print([resolve(m(True)).network for m in VARIANTS.values()])"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str([resolve(make(True)).network for make in VARIANTS.values()])


def test_a_module_in_training_mode_that_a_copy_would_still_use_is_refused():
    inner = small_network().train()
    with pytest.raises(UsageError, match=r"call value\.eval\(\)"):
        resolve(closing_over(inner))

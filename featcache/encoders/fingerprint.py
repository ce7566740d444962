"""Hashing a user's torch module, so that two that give different features never share a recipe.

The structure's hash has two parts. The first is the layers, their plain settings and the bytecode of the user's
classes. The second is whatever else the forward pass can reach: hooks, replaced methods, defaults, closures, globals
and other attributes. It adds nothing where there is none, so a simple module's hash depends on the first alone.
"""

import hashlib
import inspect
import logging
import sys
from collections.abc import Iterator, Mapping
from functools import partial, partialmethod
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from featcache.encoders.bytecode import global_names, mentioned_names, nested_codes, written_names
from featcache_stats.common.errors import UsageError

_LIBRARIES = ("torch", "torchvision", "timm", "transformers")
_ENTRY_METHODS = ("forward", "forward_features", "__call__")
# The attributes that every module has.
_BOOKKEEPING = frozenset(dir(nn.Module())) - set(_ENTRY_METHODS)
_DEEPEST = 48


def hash_state(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        digest.update(name.encode())
        digest.update(_bytes_of(tensor))
    return digest.hexdigest()


def hash_structure(module: nn.Module) -> str:
    return hashlib.sha256(repr(_layers(module) + _Surroundings(module).describe()).encode()).hexdigest()[:16]


def is_stateful(module: nn.Module) -> bool:
    """Whether a forward pass may store something outside itself, as a hook that taps a layer does."""
    if any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules()):
        return True
    surroundings = _Surroundings(module)
    surroundings.describe()
    return bool(surroundings.written)


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data


def _layers(module: nn.Module) -> list[Any]:
    parts: list[Any] = []
    for name, layer in module.named_modules():
        settings = {key: value for key, value in vars(layer).items() if _is_plain(value) and key != "training"}
        parts.append((name, type(layer).__name__, sorted(settings.items())))
        members = list(vars(layer).values())
        for base in type(layer).__mro__:
            if _package(base) not in _LIBRARIES:
                members.extend(vars(base).values())
        parts += [_instructions(inspect.unwrap(member).__code__) for member in members if inspect.isfunction(member)]
    return parts


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, int | float | str)


def _is_other_constant(value: Any) -> bool:
    """Whether a constant holds a setting but is not plain, as the index in `tokens[..., 0]` does."""
    if isinstance(value, tuple):
        return not _is_plain(value) and any(_is_plain(part) or _is_other_constant(part) for part in value)
    return isinstance(value, frozenset | bytes | slice)


def _instructions(code: CodeType) -> tuple[Any, ...]:
    constants = [constant for constant in code.co_consts if _is_plain(constant)]
    inner = [_instructions(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return code.co_code, code.co_names, constants, inner


def _package(thing: Any) -> str:
    return _module_name(thing).partition(".")[0]


def _module_name(thing: Any) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__
    # A decorator copies `__module__` from the function that it wraps.
    name = thing.__globals__.get("__name__") if isinstance(thing, FunctionType) else getattr(thing, "__module__", None)
    return name or ("" if isinstance(thing, FunctionType) else "builtins")


class _Surroundings:
    """Follows the user's code from `forward` to every value that it names."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        parts = [*module.named_modules(), *module.named_parameters(), *module.named_buffers()]
        self._parts = {id(part): name for name, part in parts}
        self._classes = {base for layer in module.modules() for base in type(layer).__mro__}
        self._own_packages = set(map(_package, self._classes))
        self._mentioned = set(_ENTRY_METHODS)
        self.written: set[str] = set()
        # Each value is kept beside its digest, so that its id is not used again.
        self._seen: dict[int, tuple[Any, str]] = {}
        self._depth = 0

    def describe(self) -> list[Any]:
        """Each pass may meet code that names further attributes, so they go on until none does."""
        while True:
            self._seen.clear()
            known = len(self._mentioned) + len(self.written)
            found = [(name, *part) for name, layer in self._module.named_modules() for part in self._of_layer(layer)]
            if len(self._mentioned) + len(self.written) == known:
                return found

    def _of_layer(self, layer: nn.Module) -> Iterator[tuple[str, Any]]:
        if isinstance(layer, torch.jit.ScriptModule) and layer._c._has_method("forward"):
            code, constants = layer.code_with_constants
            yield "TorchScript", self._value([code, constants.const_mapping])
        for kind in ("_forward_pre_hooks", "_forward_hooks"):
            yield from ((kind, self._value(hook)) for hook in getattr(layer, kind).values() if self._is_added(hook))
        library_bases = [base for base in type(layer).__mro__ if not self._is_own(base)]
        inherited = {name for base in library_bases for name, value in vars(base).items() if callable(value)}
        for name, value in sorted(vars(layer).items()):
            if name in _BOOKKEEPING or value is None or _is_plain(value):
                continue
            is_called = name in self._mentioned or name in inherited or self._is_added(value)
            if is_called and (described := self._member(value)):
                yield name, described
        for base in type(layer).__mro__:
            for name, value in vars(base).items():
                if name in _BOOKKEEPING or name in self.written or value is None:
                    continue
                if not self._is_own(base):
                    # A library's method that the user has replaced in its class.
                    described = isinstance(value, FunctionType) and self._is_own(value) and self._value(value)
                else:
                    described = (name in self._mentioned or name in inherited) and self._member(value)
                if described:
                    yield name, described

    def _member(self, value: Any) -> Any:
        """Describe an attribute. The first part of the hash has a function's own code already."""
        if not isinstance(value, FunctionType):
            return self._value(value)
        if not hasattr(value, "__wrapped__"):
            return self._context(value) if self._is_own(value) else None
        return self._value(value) if self._is_own(value) else self._member(value.__wrapped__)

    def _is_added(self, value: Any) -> bool:
        """Whether it is a callable that no library would have set by itself."""
        if isinstance(value, partial):
            return not isinstance(value.func, type)
        target = value.__func__ if isinstance(value, MethodType) else value
        return callable(value) and not isinstance(value, type) and self._is_own(target)

    def _is_own(self, thing: Any) -> bool:
        """Whether it is the user's code, or that of a package from which their layers come."""
        package = _package(thing)
        if package in _LIBRARIES or (package in sys.stdlib_module_names and package != "__main__"):
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._own_packages or not ("site-packages" in file or "dist-packages" in file)

    def _context(self, function: FunctionType) -> list[Any]:
        """What a function takes from outside its code. What it writes to is a record of its calls, not a setting."""
        code = function.__code__
        mentioned = mentioned_names(code)
        written = written_names(code)
        self._mentioned |= mentioned
        self.written |= written
        outside = {name: function.__globals__[name] for name in global_names(code) & function.__globals__.keys()}
        for name, value in list(outside.items()):
            if isinstance(value, ModuleType) and self._is_own(value):
                outside |= {f"{name}.{key}": vars(value)[key] for key in (mentioned - written) & vars(value).keys()}
        outside = {name: value for name, value in outside.items() if not self._is_import(name, value)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                outside[name] = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        self._check_not_training(function, outside)
        found: list[Any] = [
            (name, self._value(value))
            for name, value in sorted(outside.items())
            if name not in written and not isinstance(value, ModuleType) and not self._is_layer_class(value)
        ]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        if any(default is not None for default in defaults):
            found.append(self._value(defaults))
        constants = [constant for part in nested_codes(code) for constant in part.co_consts]
        return found + [self._value(constant) for constant in constants if _is_other_constant(constant)]

    def _is_import(self, name: str, value: Any) -> bool:
        is_named = callable(value) and getattr(value, "__name__", None) == name.rpartition(".")[2]
        return isinstance(value, logging.Logger) or (is_named and not self._is_own(value))

    def _is_layer_class(self, value: Any) -> bool:
        return isinstance(value, type) and value in self._classes

    def _check_not_training(self, function: FunctionType, outside: Mapping[str, Any]) -> None:
        for name, value in outside.items():
            if isinstance(value, nn.Module) and any(layer.training and _trains(layer) for layer in value.modules()):
                raise UsageError(
                    f'the encoder\'s function {function.__name__} uses the module "{name}" from outside, which is in '
                    f"training mode, so that a patch's features would depend on chance or on its batch; call "
                    f"{name}.eval() first"
                )

    def _value(self, value: Any) -> str:
        """A digest of any value, which is the same in every process."""
        if id(value) in self._parts:
            return f"part {self._parts[id(value)]}"
        if id(value) not in self._seen and self._depth < _DEEPEST:
            self._seen[id(value)] = (value, "cycle")
            self._depth += 1
            self._seen[id(value)] = (value, hashlib.sha256(repr(self._unseen(value)).encode()).hexdigest())
            self._depth -= 1
        return self._seen[id(value)][1] if id(value) in self._seen else "deep"

    def _unseen(self, value: Any) -> Any:
        match value:
            case None | int() | float() | complex() | str() | bytes() | np.generic():
                return repr(value)
            case torch.device() | logging.Logger():
                return type(value).__name__
            case Tensor():
                return str(value.dtype), tuple(value.shape), hashlib.sha256(_bytes_of(value)).hexdigest()
            case np.ndarray() if not value.dtype.hasobject:
                return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
            case list() | tuple() | np.ndarray():
                return "sequence", [self._value(item) for item in value]
            case set() | frozenset():
                return "set", sorted(map(self._value, value))
            case Mapping():
                return "mapping", [(self._value(key), self._value(item)) for key, item in value.items()]
            case partial() | partialmethod():
                return "partial", self._value([value.func, value.args, dict(sorted(value.keywords.items()))])
            case MethodType():
                return "method", self._value([value.__func__, value.__self__])
            case staticmethod() | classmethod():
                return self._value(value.__func__)
            case property():
                return self._value(value.fget)
            case FunctionType() if self._is_own(value):
                return _instructions(value.__code__), self._context(value)
            case type() if self._is_own(value) and not self._is_layer_class(value):
                used = (self._mentioned - self.written) & vars(value).keys()
                return value.__name__, [(name, self._value(vars(value)[name])) for name in sorted(used)]
            case type() | ModuleType():
                return value.__name__
            case _ if inspect.isroutine(value):
                owner = getattr(value, "__self__", None)
                return getattr(value, "__name__", ""), self._value([getattr(value, "__wrapped__", None), owner])
            case nn.Module():
                return hash_state(value), _layers(value), [list(self._of_layer(layer)) for layer in value.modules()]
        return self._value(type(value)), self._state(value)

    def _state(self, value: Any) -> Any:
        slots = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ())]
        state = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
        if state:
            return self._value(dict(sorted(state.items())))
        return "" if " at 0x" in repr(value) else repr(value)


def _trains(layer: nn.Module) -> bool:
    """Whether the layer computes otherwise in training mode."""
    is_random = "Drop" in type(layer).__name__ and bool(getattr(layer, "p", getattr(layer, "drop_prob", 0)))
    return is_random or isinstance(layer, nn.modules.batchnorm._BatchNorm)

"""What a function's code reads and writes, by name."""

import dis
from collections.abc import Iterator
from types import CodeType

_MUTATORS = ("add", "append", "clear", "extend", "insert", "pop", "put", "setdefault", "update", "write")


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the lambdas, comprehensions and functions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def mentioned_names(code: CodeType) -> set[str]:
    """Attributes and globals, and the texts that `getattr` might be given."""
    return {name for part in nested_codes(code) for name in (*part.co_names, *part.co_consts) if isinstance(name, str)}


def global_names(code: CodeType) -> set[str]:
    steps = (step for part in nested_codes(code) for step in dis.get_instructions(part))
    return {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}


def written_names(code: CodeType) -> set[str]:
    """Outside names that it assigns to or changes, as in `calls += 1`, `seen.append(x)` and `outputs[key] = x`."""
    steps = [step for part in nested_codes(code) for step in dis.get_instructions(part)]
    # A local variable that a comprehension or an inner function reads is stored as a closure's is.
    steps = [step for step in steps if "DEREF" not in step.opname or step.argval in code.co_freevars]
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")}
    # A change and the name that it is made through start at the same place in the source.
    changes = {_start(step) for step in steps if _is_change(step)} - {(None, None)}
    loads = (step for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"))
    return assigned | {step.argval for step in loads if _start(step) in changes}


def _is_change(step: dis.Instruction) -> bool:
    is_mutator = step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _MUTATORS
    return is_mutator or step.opname in ("STORE_SUBSCR", "STORE_ATTR")


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    place = step.positions
    return (place.lineno, place.col_offset) if place and place.col_offset is not None else (None, None)

"""The errors that featcache raises on purpose. Each message says where, what is wrong and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

from featcache_stats.common.spelling import spelled


class FeatcacheError(Exception):
    """A fault that the user can mend; the command shows its message and no traceback.

    Its message names options as the caller would type them: as flags on the command line, else as parameters.

    Examples
    --------
    >>> import featcache
    >>> try:
    ...     featcache.export("cache")
    ... except featcache.FeatcacheError as error:
    ...     print(error)
    `out` is required
    """

    def __str__(self) -> str:
        return spelled(super().__str__())


class UsageError(FeatcacheError):
    """A wrong call, whatever the data (exit status 2).

    Examples
    --------
    >>> import featcache
    >>> try:
    ...     featcache.verify("cache", feature="uni")
    ... except featcache.UsageError as error:
    ...     print(error)
    unknown option "feature"; did you mean "features"?
    """


class DataError(FeatcacheError):
    """A table, cache, run or model that cannot be used as it is (exit status 1).

    Examples
    --------
    >>> import featcache
    >>> try:
    ...     featcache.verify("nowhere")
    ... except featcache.DataError as error:
    ...     print(error)
    nowhere is not a cache; make one with featcache extract or featcache import
    """


class SlideError(DataError):
    """One slide cannot be extracted; the others can go on."""

    def __str__(self) -> str:
        """Keep the flags: workers, who do not know the caller, turn this into text that the cache keeps for all."""
        return Exception.__str__(self)


class DamagedSlideError(DataError):
    """A slide's files in the cache are missing or fail their checksum."""

    def __init__(self, slide_id: str, set_name: str, damage: str) -> None:
        super().__init__(slide_id, set_name, damage)
        self.slide_id = slide_id
        self.set_name = set_name
        self.damage = damage

    def __str__(self) -> str:
        return (
            f'slide "{self.slide_id}" of set "{self.set_name}" is damaged ({self.damage}); '
            "run featcache verify on the cache, then extract or import the slide again"
        )


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return '; did you mean "x"?' for the known name nearest to `word`, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    near = get_close_matches(word.lower(), by_lower_case, n=1)
    return f'; did you mean "{by_lower_case[near[0]]}"?' if near else ""


def examples(names: Iterable[object], limit: int = 5) -> str:
    """List the first few names and count the rest."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def counted(number: int, noun: str) -> str:
    """Write "1 slide" or "1,200 slides"."""
    plural = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def install_advice(extra: str) -> str:
    return f'in featcache\'s folder run: pip install ".[{extra}]"'


def require_extra(module: str, *, extra: str, purpose: str) -> None:
    """Raise an error with the install command unless the optional `module` is installed."""
    if find_spec(module) is None:
        raise FeatcacheError(f'{purpose} needs the "{extra}" extra; {install_advice(extra)}')

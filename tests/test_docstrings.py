"""The public names' docstrings: each has its sections, and every example in the source runs."""

import doctest
import inspect
from importlib import import_module
from pathlib import Path

import pytest

import featcache

ROOT = Path(__file__).parents[1]
MODULES_WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(source).with_suffix("").parts)
    for source, package in ((ROOT, "featcache"), (ROOT / "stats", "featcache_stats"))
    for path in (source / package).rglob("*.py")
    if ">>> " in path.read_text()
)
PUBLIC = [name for name in featcache.__all__ if not name.endswith(("Error", "__"))]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented(name):
    public = getattr(featcache, name)
    sections = ["Examples"]
    if inspect.isfunction(public):
        sections += ["Returns", "Parameters"] if inspect.signature(public).parameters else ["Returns"]
    for section in sections:
        assert f"\n{section}\n---" in inspect.getdoc(public), section


@pytest.mark.slow
@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_examples_run(module, tmp_path, monkeypatch):
    examples = [found for found in doctest.DocTestFinder().find(import_module(module)) if found.examples]
    assert examples
    for number, found in enumerate(examples):
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(folder)
        found.globs.clear()
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        assert not runner.run(found).failed, found.name

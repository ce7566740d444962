import inspect
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import featcache
from featcache_cli.main import COMMANDS, main
from featcache_stats.common import errors

FUNCTIONS = {"import": "import_features", "encoders": "list_encoders"}


def subcommand(name):
    return main.get_command(click.Context(main), name)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_a_function_with_the_same_parameters(name):
    function = getattr(featcache, FUNCTIONS.get(name, name.replace("-", "_")))
    parameters = inspect.signature(function).parameters
    assert {parameter.name for parameter in subcommand(name).params} == {*parameters, "as_json"}
    assert all(f"\n{parameter} : " in function.__doc__ for parameter in parameters)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_examples_that_parse(cli, name):
    examples = re.findall(r"featcache (.*)", cli(name, "--help").stdout.partition("Example:")[2].replace("\\\n", ""))
    assert examples
    for example in examples:
        called, *words = shlex.split(example, comments=True)
        subcommand(called).make_context(called, words)


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from featcache_cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "featcache_cli.doctor" in modules
    assert not {"numpy", "torch", "pandas", "zarr", "pydantic", "fsspec"} & set(modules)


def test_a_wrong_call_exits_with_2_and_bad_data_with_1(cli, tmp_path):
    assert "--patients: should be greater than or equal to 40, not 3" in cli("demo", "--patients", 3, status=2).stderr
    assert "is not a cache" in cli("info", tmp_path, status=1).stderr
    assert featcache.__version__ in cli("--version").stdout


def test_python_refuses_unknown_and_missing_options(tmp_path):
    with pytest.raises(featcache.UsageError, match='unknown option "feature"; did you mean "features"'):
        featcache.verify(tmp_path, feature="a")
    with pytest.raises(featcache.UsageError, match="`out` is required"):
        featcache.export(tmp_path)


def test_the_shell_completes_options():
    words = {"_FEATCACHE_COMPLETE": "bash_complete", "COMP_WORDS": "featcache export c --layout s", "COMP_CWORD": "4"}
    program = Path(sys.executable).with_name("featcache")
    assert subprocess.run([program], env=os.environ | words, capture_output=True, text=True).stdout == "plain,stamp\n"


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    assert 'pip install ".[s3]"' in cli("info", "s3://bucket/cache", status=1).stderr


def test_doctor_reads_a_slide_with_each_reader(cli):
    report = json.loads(cli("doctor", "--json").stdout)
    statuses = {check["subject"]: check["status"] for check in report["checks"]}
    assert statuses["reader tiff"] == statuses["reader openslide"] == "ok"
    assert report["versions"]["featcache"] == featcache.__version__

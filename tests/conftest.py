import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from featcache_cli.main import main

os.environ["CUFILE_LOGFILE_PATH"] = os.devnull  # as in a decoder, for the tests that use cuCIM directly

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public test data is not at ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process and check its exit status; the result has `stdout` and `stderr`."""

    def run(*words, status=0):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run

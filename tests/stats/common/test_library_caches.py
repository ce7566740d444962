import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, numba, featcache_stats.common, matplotlib
print(numba.config.CACHE_DIR, os.environ.get("CUPY_CACHE_DIR", ""), matplotlib.get_cachedir(), sep="\\n")
"""


@pytest.mark.parametrize("writable", [True, False])
def test_libraries_get_a_temporary_folder_only_when_home_is_unwritable(tmp_path, writable):
    home = tmp_path / "home"
    if not writable:
        home.touch()  # permissions would not stop root
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment = inherited | {"HOME": str(home), "TMPDIR": str(tmp_path)}
    ended = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=True)
    assert [f"{tmp_path}/featcache-" in line for line in ended.stdout.splitlines()] == [not writable] * 3
    assert not ended.stderr

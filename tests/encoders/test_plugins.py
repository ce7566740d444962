import sys

import numpy as np
import pytest

import featcache
from featcache.encoders.resolve import from_embedding, resolve
from featcache_stats.common.errors import FeatcacheError
from tests.encoders.helpers import embed, normalised, small_network, tissue_patches

SOURCE = """
from featcache.encoders.modules import from_module
from tests.encoders.helpers import small_network

def load():
    return from_module(small_network(), patch_size=32, mpp=1.0, mean=(0.5, 0.5, 0.5), std=(0.2, 0.2, 0.2))

def broken():
    import an_absent_package
"""


def install(folder, package, **functions):
    """Lay a package out as pip would."""
    (folder / "lab_encoders.py").write_text(SOURCE)
    record = folder / f"{package}-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    rows = "".join(f"{name} = lab_encoders:{function}\n" for name, function in functions.items())
    (record / "entry_points.txt").write_text(f"[featcache.encoders]\n{rows}")


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    install(tmp_path, "lab", lab_net="load", faulty="broken", colors="load")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("lab_encoders", None)


def test_a_registered_name_is_an_encoder_that_its_recipe_finds_again():
    spec = resolve("lab-net")
    patches = tissue_patches(2, 32)
    assert (spec.name, spec.patch_size, spec.mpp) == ("lab-net", 32, 1.0)
    np.testing.assert_allclose(embed(spec, patches), small_network()(normalised(patches, 0.5, 0.2)).detach(), atol=1e-5)
    assert from_embedding(spec.embedding()) == spec


def test_listing_imports_no_package_and_a_built_in_name_stays():
    assert featcache.list_encoders().plugins == {"faulty": "lab", "lab-net": "lab"}
    assert resolve("colors").library == "built-in"
    assert "lab_encoders" not in sys.modules


def test_a_failing_package_is_named():
    with pytest.raises(FeatcacheError, match=r"package lab failed.*an_absent_package"):
        resolve("faulty")


def test_a_name_that_two_packages_register_is_refused(tmp_path):
    install(tmp_path, "rival", lab_net="load")
    with pytest.raises(FeatcacheError, match="lab and rival"):
        resolve("lab-net")

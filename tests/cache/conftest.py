import pytest

from featcache.cache.store import Cache
from tests.cache.helpers import RECIPE


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def features(root):
    return Cache(root).create_set("set", RECIPE)

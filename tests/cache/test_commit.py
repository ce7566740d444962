import errno
import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import featcache
from featcache.cache import claims, commit
from featcache.cache.store import Cache
from featcache_stats.common.errors import SlideError
from tests.cache.helpers import RECIPE, slide_data, slide_record


def after_first_array(patch, action):
    write_array = commit.write_array

    def write(*args, **kwargs):
        write_array(*args, **kwargs)
        patch.setattr(commit, "write_array", write_array)
        action()

    patch.setattr(commit, "write_array", write)


def die_while_writing(root):
    after_first_array(pytest.MonkeyPatch(), lambda: os.kill(os.getpid(), signal.SIGKILL))
    Cache(root).open_set().commit(slide_record("b"), slide_data())


def test_a_killed_writer_leaves_no_slide_and_its_files_are_cleared(root, features):
    features.commit(slide_record("a"), slide_data())
    writer = multiprocessing.get_context("spawn").Process(target=die_while_writing, args=(root,))
    writer.start()
    writer.join()
    assert (root / "set/b/features").is_dir()
    assert list(features.records()) == ["a"]
    assert featcache.remove(root, leftovers=True).leftovers == 3
    assert not (root / "set/b").exists()
    assert featcache.verify(root).damaged == ()


def test_a_full_disk_leaves_no_slide_and_the_rerun_completes_it(features, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    after_first_array(monkeypatch, full)
    with pytest.raises(OSError, match="No space"):
        features.commit(slide_record(), slide_data())
    assert not features.records()
    assert features.commit(slide_record(), slide_data()).patches == 40


def test_a_clean_up_spares_a_live_writer(root, features, monkeypatch):
    removals = []
    after_first_array(monkeypatch, lambda: removals.append(featcache.remove(root, leftovers=True)))
    features.commit(slide_record(), slide_data())
    assert removals[0].leftovers == 0
    np.testing.assert_array_equal(features.features("a"), slide_data().features)


def test_a_writer_on_another_machine_is_live_until_its_lease_ends(root, features):
    (features.folder / "a").write_json(".writer-1", {"host": "elsewhere", "pid": 0, "content": "x"})
    assert featcache.remove(root, leftovers=True).leftovers == 0
    long_ago = time.time() - claims.LEASE_SECONDS - 1
    os.utime(root / "set/a/.writer-1", (long_ago, long_ago))
    assert featcache.remove(root, leftovers=True).leftovers == 1


def test_two_different_slides_are_never_mixed_under_one_id(features, monkeypatch):
    def intrude():
        with pytest.raises(SlideError, match="another job"):
            features.commit(slide_record(fingerprint="two"), slide_data(seed=1))

    after_first_array(monkeypatch, intrude)
    features.commit(slide_record(), slide_data())
    np.testing.assert_array_equal(features.features("a"), slide_data().features)


def test_a_slide_removed_in_mid_write_gets_no_marker(root, features, monkeypatch):
    after_first_array(monkeypatch, lambda: featcache.remove(root, slide="a"))
    with pytest.raises(SlideError, match="removed"):
        features.commit(slide_record(), slide_data())
    assert not features.records()


def test_jobs_create_and_fill_one_set_at_once(root):
    def job(_):
        features = Cache(root).create_set("set", RECIPE)
        for seed in range(8):
            features.commit(slide_record(f"s{seed}"), slide_data(seed=seed))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(4)))
    assert featcache.verify(root).damaged == ()
    for seed in range(8):
        np.testing.assert_array_equal(Cache(root).open_set().features(f"s{seed}"), slide_data(seed=seed).features)

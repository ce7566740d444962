import h5py
import numpy as np
import pytest

import featcache


def write(folder, **values):
    folder.mkdir(exist_ok=True)
    for slide_id, value in values.items():
        with h5py.File(folder / f"{slide_id}.h5", "w") as file:
            file["features"] = np.full((3, 4), float(value))
    return folder


def import_from(folder):
    """Return the ids that failed, and the value that the set then holds for slide a."""
    result = featcache.import_features(folder, cache=folder.parent / "cache", name="set")
    return list(result.failures), featcache.Cache(folder.parent / "cache").open_set("set").features("a")[0, 0]


def test_another_folders_file_does_not_replace_its_namesake(tmp_path):
    import_from(write(tmp_path / "A", a=1))
    other = write(tmp_path / "B", a=2, b=3)
    assert import_from(other) == (["a"], 1)
    assert import_from(other) == (["a"], 1)
    featcache.remove(tmp_path / "cache", slide="a")
    assert import_from(other) == ([], 2)


def test_a_changed_file_replaces_its_slide_even_after_its_folder_has_moved(tmp_path):
    import_from(write(tmp_path / "A", a=1, b=2))
    assert import_from(write(tmp_path / "A", a=3)) == ([], 3)
    assert import_from(write((tmp_path / "A").rename(tmp_path / "moved"), a=4)) == ([], 4)


def test_the_source_of_a_set_without_origins_is_known_by_its_unchanged_files(tmp_path):
    import_from(write(tmp_path / "A", a=1, b=2))
    features = featcache.Cache(tmp_path / "cache").open_set("set")
    for record in features.records().values():
        features.amend(record, origin=None)
    assert import_from(write(tmp_path / "B", a=5)) == (["a"], 1)
    assert import_from(write(tmp_path / "A", a=3)) == ([], 3)


def test_an_accent_from_macos_gives_the_id_that_a_table_has(tmp_path):
    import_from(write(tmp_path / "A", a=1, **{"Zoe\u0308": 2}))
    assert set(featcache.Cache(tmp_path / "cache").open_set("set").records()) == {"a", "Zo\u00eb"}


def test_ids_that_differ_only_in_case_are_refused(tmp_path):
    write(write(tmp_path / "A", a=1) / "more", A=2)
    with pytest.raises(featcache.DataError, match="are the same slide"):
        import_from(tmp_path / "A")

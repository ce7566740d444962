import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch

import featcache
from featcache.cache.recipe import Recipe
from featcache.cache.store import Cache
from tests.cache.helpers import slide_data, slide_record, snapshot

FEATURES = np.arange(24, dtype=np.float32).reshape(6, 4)
GRID = np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [5, 1]])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def write_h5(path, attributes=None, coord_attributes=None, **datasets):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(attributes or {})
        if coord_attributes:
            file["coords"].attrs.update(coord_attributes)


def imported(folder, root, **options):
    assert featcache.import_features(folder, cache=root, name="set", **options).failures == {}
    return Cache(root).open_set()


def test_clam_folders_give_each_slide_once_with_its_coordinates(folder, root):
    write_h5(folder / "h5_files/a.1.h5", features=FEATURES, coords=GRID * 256)
    (folder / "pt_files").mkdir()
    torch.save(torch.from_numpy(FEATURES), folder / "pt_files/a.1.pt")
    features = imported(folder, root)
    np.testing.assert_array_equal(features.features("a.1"), FEATURES)
    np.testing.assert_array_equal(features.coords("a.1"), GRID * 256)
    assert features.record("a.1").footprint == 256


def test_trident_states_the_footprint(folder, root):
    sizes = {"patch_size": 256, "patch_size_level0": 512, "target_magnification": 20}
    write_h5(folder / "a.h5", coord_attributes=sizes, features=FEATURES[None], coords=GRID * 384)
    features = imported(folder, root)
    assert (features.record("a").footprint, features.recipe.embedding["magnification"]) == (512, 20)


@pytest.mark.parametrize("attributes", [{"tile_size_um": 256.0}, {"tile_size": 256.0, "unit": "um"}])
def test_stamp_microns_become_pixels_only_with_a_scale(folder, root, attributes):
    write_h5(folder / "a.h5", attributes | {"extractor": "uni"}, feats=FEATURES.astype("f2"), coords=GRID * 256.0)
    assert imported(folder, root).record("a").in_microns
    features = imported(folder, root, slide_mpp=0.25)
    assert (features.record("a").footprint, features.record("a").in_microns) == (1024, False)
    np.testing.assert_array_equal(features.coords("a"), GRID * 1024)
    assert features.recipe.embedding["encoder"] == "uni"


def test_tensors_alone_or_in_a_dictionary(folder, root):
    torch.save(torch.from_numpy(FEATURES).bfloat16(), folder / "a.pt")
    torch.save({"features": torch.tensor(FEATURES, requires_grad=True), "coords": torch.tensor(GRID)}, folder / "b.pt")
    features = imported(folder, root)
    for slide_id in "ab":
        np.testing.assert_array_equal(features.features(slide_id), FEATURES)
    np.testing.assert_array_equal(features.coords("b"), GRID)


def test_bad_files_are_named_and_the_rest_go_in(cli, folder, root):
    class Code:
        def __reduce__(self):
            return open, (str(folder / "ran"), "w")

    for index in range(3):
        write_h5(folder / f"good{index}.h5", features=FEATURES + index)
    write_h5(folder / "a_wide.h5", features=np.ones((2, 5)))
    write_h5(folder / "nan.h5", features=FEATURES * np.nan)
    write_h5(folder / "tiny.h5", features=FEATURES * 1e-9)
    write_h5(folder / "short.h5", features=FEATURES, coords=GRID[:2])
    write_h5(folder / "patches.h5", coords=GRID)
    with h5py.File(folder / "unfinished.h5", "w") as file:
        file.create_dataset("features", (6, 4), "f4", chunks=(2, 4))[:2] = 1
    (folder / "text.h5").write_text("hello")
    torch.save(Code(), folder / "code.pt")
    notices = cli("import", folder, "--cache", root, "--name", "set", status=1).stderr
    for expected in (
        "a_wide.h5: it differs from the rest of the set (dimension: 5 against 4)",
        "nan.h5: its features hold NaN",
        "tiny.h5: its features are all below",
        "short.h5: it has 6 patches but coords of shape (2, 2)",
        'patches.h5: it has no "features"',
        "unfinished.h5: /features was never written to its end",
        "text.h5: it is damaged",
        "code.pt: it holds more than plain tensors",
    ):
        assert expected in notices
    assert not (folder / "ran").exists()
    assert list(Cache(root).open_set().records()) == ["good0", "good1", "good2"]


def test_a_second_import_writes_only_what_changed(folder, root):
    for index in range(2):
        write_h5(folder / f"{index}.h5", features=FEATURES + index)
    imported(folder, root)
    write_h5(folder / "1.h5", features=-FEATURES)
    result = featcache.import_features(folder, cache=root, name="set")
    assert (result.written, result.unchanged) == (1, 1)
    np.testing.assert_array_equal(Cache(root).open_set().features("1"), -FEATURES)


def test_two_encoders_folders_are_not_mixed(cli, folder, root):
    for encoder in ("uni", "virchow"):
        write_h5(folder / encoder / "a.h5", features=FEATURES)
    assert "are the same slide" in cli("import", folder, "--cache", root, "--name", "set", status=1).stderr


@pytest.mark.parametrize(("layout", "key", "unit"), [("clam", "features", 1), ("stamp", "feats", 0.5)])
def test_export_and_back(cli, root, features, tmp_path, layout, key, unit):
    data = slide_data()
    features.commit(slide_record(patient_id="007", bounds_x=1200, bounds_y=-30), data)
    cli("export", root, "--out", tmp_path / "out", "--layout", layout)
    with h5py.File(tmp_path / "out/a.h5") as file:
        np.testing.assert_array_equal(file[key], data.features)
        np.testing.assert_array_equal(file["coords"], data.coords * unit)
    assert "--overwrite" in cli("export", root, "--out", tmp_path / "out", status=1).stderr
    back = imported(tmp_path / "out", tmp_path / "back")
    np.testing.assert_array_equal(back.coords("a"), data.coords)
    assert (back.record("a").footprint, back.record("a").patient_id) == (448, "007")
    assert (back.record("a").bounds_x, back.record("a").bounds_y, back.record("a").width) == (1200, -30, 5000)


def test_a_second_import_brings_bounds_that_the_first_lacked(folder, root):
    write_h5(folder / "a.h5", features=FEATURES, coords=GRID)
    imported(folder, root)
    write_h5(folder / "a.h5", {"bounds_x": 7}, features=FEATURES, coords=GRID)
    assert imported(folder, root).record("a").bounds_x == 7


@pytest.mark.parametrize(
    ("grid", "attributes"),
    [
        (GRID, {"extractor": "STAMP-extract-1.1.1_xiyuewang-ctranspath-7c998680"}),
        (GRID, {"tile_size": 224, "unit": "px"}),
        (GRID, {}),
        (GRID * 3, {}),
    ],
)
def test_a_step_of_224_in_old_stamp_files_is_256_microns(folder, root, grid, attributes):
    write_h5(folder / "a.h5", attributes, feats=FEATURES, coords=grid * 224)
    assert imported(folder, root).record("a").in_microns
    features = imported(folder, root, slide_mpp=0.25)
    np.testing.assert_array_equal(features.coords("a"), grid * 1024)
    assert features.record("a").footprint == 1024


@pytest.mark.parametrize(("key", "step"), [("features", 224), ("feats", 256)])
def test_other_files_without_a_unit_are_in_pixels(folder, root, key, step):
    write_h5(folder / "a.h5", coords=GRID * step, **{key: FEATURES})
    np.testing.assert_array_equal(imported(folder, root, slide_mpp=0.25).coords("a"), GRID * step)


@pytest.mark.parametrize("vector", [FEATURES[1], FEATURES[1:2]])
def test_a_slide_encoders_vector_is_a_bag_of_one_without_a_position(folder, root, vector):
    write_h5(folder / "a.h5", coord_attributes={"patch_size_level0": 512}, features=vector, coords=GRID * 512)
    features = imported(folder, root)
    np.testing.assert_array_equal(features.features("a"), FEATURES[1:2])
    assert "coords" not in features.record("a").shapes


@pytest.mark.parametrize(
    ("encoder", "pooling_or_width", "extractor"),
    [
        ("MahmoodLab/UNI2-h", "class", "uni2"),
        ("paige-ai/Virchow", "class", "virchow"),
        ("paige-ai/Virchow", "class+mean", "virchow-full"),
        ("paige-ai/Virchow2", "class+mean", "paige-ai/Virchow2"),
        ("owkin/phikon", "class", "owkin/phikon"),
        ("uni_v1", 1024, "uni"),
        ("uni2-h", 1536, "uni2"),
        ("virchow", 1280, "virchow"),
        ("virchow", 2560, "virchow-full"),
        ("ctranspath", 768, "ctranspath"),
    ],
)
def test_stamp_gets_its_own_name_for_an_encoder(cli, root, tmp_path, encoder, pooling_or_width, extractor):
    embedding = {"encoder": encoder, "pooling": pooling_or_width}
    if isinstance(pooling_or_width, int):
        embedding = {"encoder": encoder, "imported": True, "dimension": pooling_or_width}
    Cache(root).create_set("set", Recipe(embedding, {})).commit(slide_record(), slide_data(2))
    notices = cli("export", root, "--out", tmp_path / "out", "--layout", "stamp").stderr
    with h5py.File(tmp_path / "out/a.h5") as file:
        assert file.attrs["extractor"] == extractor
    assert ("--pooling class" in notices) == (extractor == "paige-ai/Virchow2")


def add_dataset(path):
    with h5py.File(path, "a") as file:
        file["attention"] = np.ones(3)


def change_a_value(path):
    with h5py.File(path, "a") as file:
        file["coords"][0, 0] = 1


def make_link(path):
    path.rename(path.with_name("elsewhere"))
    path.symlink_to("elsewhere")


def write_trident(path):
    write_h5(path, coord_attributes={"name": "b", "patch_size": 256}, features=FEATURES, coords=GRID)
    with h5py.File(path, "a") as file:
        file["features"].attrs.update(name="b", encoder="uni_v1")


@pytest.mark.parametrize("layout", ["clam", "stamp"])
@pytest.mark.parametrize("change", [add_dataset, change_a_value, make_link, write_trident])
def test_export_overwrites_only_an_unchanged_export(cli, root, features, tmp_path, layout, change):
    for slide_id in "ab":
        features.commit(slide_record(slide_id, patient_id="Zoë"), slide_data())
    out = tmp_path / "out"
    for _ in range(2):
        cli("export", root, "--out", out, "--layout", layout, "--overwrite")
    assert sorted(snapshot(out)) == ["a.h5", "b.h5"]
    change(out / "b.h5")
    before = snapshot(out)
    assert "b.h5" in cli("export", root, "--out", out, "--overwrite", status=1).stderr
    assert snapshot(out) == before


@pytest.mark.parametrize("command", ["export", "import"])
def test_a_full_disk_is_a_message_with_the_path(root, features, folder, tmp_path, command):
    features.commit(slide_record(), slide_data(400, 64))
    write_h5(folder / "a.h5", features=np.ones((400, 64)))
    out = tmp_path / "out"
    words = [root, "--out", out] if command == "export" else [folder, "--cache", out, "--name", "set"]
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); "
        "from featcache_cli.main import main; main()"
    )
    ended = subprocess.run([sys.executable, "-B", "-c", script, command, *words], capture_output=True, text=True)
    assert ended.returncode == 1
    assert ended.stderr.startswith(f"Error: {out}/")
    assert not list(out.rglob("*.partial"))


def test_odd_tensor_files_fail_alone_and_hidden_folders_are_left_out(folder, root):
    torch.save(torch.tensor(FEATURES).bfloat16(), folder / "good.pt")
    torch.save([torch.ones(3, 4), torch.ones(2, 4)], folder / "ragged.pt")
    torch.save(torch.ones(3, 4, dtype=torch.complex64), folder / "complex.pt")
    (folder / "download.pt").write_text("access denied")
    write_h5(folder / ".Trash/deleted.h5", features=FEATURES)
    assert featcache.import_features(folder, cache=root, name="set").failures.keys() == {
        "ragged",
        "complex",
        "download",
    }
    assert list(Cache(root).open_set().records()) == ["good"]
    np.testing.assert_array_equal(Cache(root).open_set().features("good"), FEATURES)


def test_an_export_names_the_earlier_files_that_it_did_not_replace(cli, root, features, tmp_path):
    for slide_id in "abc":
        features.commit(slide_record(slide_id), slide_data())
    assert "also holds" not in cli("export", root, "--out", tmp_path / "h5").stderr
    features.amend(features.record("b"), damage="wrong colours")
    featcache.remove(root, slide="c")
    assert "export: b.h5, c.h5" in cli("export", root, "--out", tmp_path / "h5", "--overwrite", status=1).stderr

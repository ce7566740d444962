"""Every command on a cache in a real S3-compatible server, started here on loopback."""

import json
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import zarr

import featcache
from featcache.cache.store import Cache
from featcache.synthetic.cohort import planted_cohort, write_slides
from featcache_stats.common.errors import DamagedSlideError, DataError
from tests.cache.helpers import RECIPE, slide_data, slide_record
from tests.cache.test_commit import after_first_array

pytestmark = pytest.mark.slow
s3fs = pytest.importorskip("s3fs")

KEY, SECRET = "testkey0123", "testsecret0123"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_for_bucket():
    deadline = time.monotonic() + 90
    while True:
        try:
            bucket = s3fs.S3FileSystem(use_listings_cache=False)
            bucket.makedirs("slides", exist_ok=True)
            bucket.pipe_file("slides/ready", b"1" * 100_000)
            return bucket
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not on the PATH")
    folder = tmp_path_factory.mktemp("s3")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    command += ["-volume.max=40", *(f"-{name}={port}" for name, port in ports.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            yield wait_for_bucket()
        finally:
            server.kill()


@pytest.fixture
def url(bucket, request):
    return f"s3://slides/{request.node.name}"


def test_the_commands_give_what_they_give_on_a_disk(cli, bucket, url, tmp_path):
    table, hidden = planted_cohort(16)
    table.to_csv(tmp_path / "clinical.csv", index=False)
    write_slides(tmp_path / "slides", hidden, size=(1000, 1000))
    printed = []
    for name, cache in (("s3", url), ("disk", tmp_path / "cache")):
        out, outcome = tmp_path / name, ["--table", tmp_path / "clinical.csv", "--target", "age"]
        printed += [
            cli("extract", tmp_path / "slides", "--cache", cache, "--encoder", "colors", "--keep-pixels", 2),
            cli("fit-mil", cache, *outcome, "--head", "mean", "--repeats", 1, "--out", out / "run"),
            cli("predict", out / "run", cache, "--out", out / "scores.csv"),
            cli("heatmap", out / "run", cache, "synthetic-001", "--out", out / "maps"),
            cli("export", cache, "--out", out / "h5"),
            cli("import", out / "h5", "--cache", cache, "--name", "back"),
            cli("info", cache, "--page", out / "page.html"),
            cli("verify", cache),
        ]
    for name in ("run/predictions.csv", "scores.csv"):
        assert (tmp_path / "s3" / name).read_text() == (tmp_path / "disk" / name).read_text()
    written = [path.read_bytes() for path in (tmp_path / "s3").rglob("*") if path.is_file()]
    written += [*map(bucket.cat_file, bucket.find(url)), *(result.output.encode() for result in printed)]
    assert not any(word.encode() in content for content in written for word in (KEY, SECRET))


def test_odd_ids_are_written_read_by_plain_zarr_and_removed(url):
    features = Cache(url).create_set("set", RECIPE)
    for slide_id in ("a [1] é#", "a 1 é#", "a"):
        features.commit(slide_record(slide_id), slide_data(kept=[3, 9]))
    assert features.pixels("a [1] é#").read([1])[0, 0, 0, 0] == 9
    np.testing.assert_array_equal(zarr.open_group(url, mode="r")["set/a/features"][:], slide_data().features)
    featcache.remove(url, slide=["a [1] é#", "a"])
    assert list(features.records()) == ["a 1 é#"]


def test_an_interrupted_slide_is_absent_and_a_lost_chunk_is_an_error(bucket, url, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    features = Cache(url).create_set("set", RECIPE)
    after_first_array(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        features.commit(slide_record(), slide_data())
    assert not features.records()
    assert featcache.remove(url, leftovers=True).leftovers == 2
    features.commit(slide_record(), slide_data())
    bucket.rm_file(f"{url}/set/a/features/c.0.0")
    with pytest.raises(DamagedSlideError, match="missing"):
        features.features("a")


def test_a_users_objects_outlive_the_set(bucket, url):
    Cache(url).create_set("set", RECIPE).commit(slide_record(), slide_data())
    mine = ["mine/notes.txt", "set/a/notes.txt", "set/b", "set/originals/a.svs"]
    for name in [*mine, "set/killed/features/c.0.0"]:
        bucket.pipe_file(f"{url}/{name}", b"mine")
    with pytest.raises(DataError, match="not a feature set"):
        Cache(url).create_set("mine", RECIPE)
    assert featcache.remove(url, leftovers=True).leftovers == 1
    assert list(featcache.remove(url, features="set").kept) == mine[1:]
    assert sorted(Cache(url).folder.files()) == [*mine, "zarr.json"]


def test_jobs_fill_one_set_at_once(url):
    def job(_):
        features = Cache(url).create_set("set", RECIPE)
        for seed in range(4):
            features.commit(slide_record(f"s{seed}"), slide_data(seed=seed))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(job, range(3)))
    result = featcache.verify(url)
    assert (result.checked, result.damaged) == (4, ())


def test_a_missing_bucket_is_a_message(bucket):
    with pytest.raises(DataError, match="check the bucket"):
        featcache.info("s3://nothing/cache")

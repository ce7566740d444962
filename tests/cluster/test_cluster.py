"""A real Dask scheduler with worker processes, all on loopback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import featcache
from featcache.cache import commit
from featcache.synthetic.cohort import planted_cohort, write_slides
from tests.study.conftest import STUDY

pytestmark = pytest.mark.slow
distributed = pytest.importorskip("distributed")


class Saboteur(distributed.WorkerPlugin):
    """Kill the worker once it has written a part of one slide: every time, or only until `once` exists."""

    name = "saboteur"

    def __init__(self, slide_id, once=None):
        self.slide_id, self.once = slide_id, once

    def setup(self, worker):
        self.write_array = commit.write_array
        commit.write_array = self.write

    def write(self, folder, *args, **kwargs):
        self.write_array(folder, *args, **kwargs)
        if f"/{self.slide_id}/" in folder.location and not (self.once and self.once.exists()):
            if self.once:
                self.once.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def teardown(self, worker):
        commit.write_array = self.write_array


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, scheduler_kwargs={"allowed_failures": 1}, **settings
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    table, hidden = planted_cohort(24)
    table.to_csv(folder / "clinical.csv", index=False)
    write_slides(folder / "slides", hidden, size=(900, 900))
    featcache.extract(folder / "slides", cache=folder / "alone", encoder="colors")
    return folder


def assert_as_alone(cohort, cache, lacking=()):
    ours, alone = featcache.Cache(cache).open_set(), featcache.Cache(cohort / "alone").open_set()
    assert ours.records() == {name: each for name, each in alone.records().items() if name not in lacking}
    for slide_id in ours.records():
        np.testing.assert_array_equal(ours.features(slide_id), alone.features(slide_id))
    assert featcache.verify(cache).damaged == ()


def test_an_address_and_relative_paths_give_what_one_process_gives(cli, client, cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slides = os.path.relpath(cohort / "slides")
    cli("extract", slides, "--cache", "cache", "--encoder", "colors", "--scheduler", client.scheduler.address)
    assert_as_alone(cohort, tmp_path / "cache")


def test_samples_grow_on_a_cluster_into_what_one_process_gives(client, cohort, tmp_path):
    options = {"cache": tmp_path / "cache", "encoder": "colors", "scheduler": client}
    assert featcache.extract(cohort / "slides", max_patches=1, **options).patches == 24
    assert not featcache.extract(cohort / "slides", **options).partial
    assert_as_alone(cohort, tmp_path / "cache")


def test_a_study_on_a_client_gives_what_one_process_gives(client, cohort, tmp_path):
    study = STUDY.replace('"slides"', f"'{cohort}/slides'").replace('"clinical.csv"', f"'{cohort}/clinical.csv'")
    study = study.replace("repeats = 1", "repeats = 1\nseed = [0, 1]").replace("covariates", 'scores = "age"\n#')
    for name, scheduler in (("cluster", client), ("alone", None)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "study.toml").write_text(study)
        assert not featcache.run(tmp_path / name / "study.toml", scheduler=scheduler).failed
    for seed in (0, 1):
        file = Path(f"results/runs/mutation/plain-seed-{seed}/predictions.csv")
        assert (tmp_path / "cluster" / file).read_text() == (tmp_path / "alone" / file).read_text()
    assert sum(client.run(lambda: "featcache.mil.training" in sys.modules).values()) >= 1


def sabotaged(client, cohort, cache, saboteur):
    client.register_plugin(saboteur)
    try:
        return featcache.extract(cohort / "slides", cache=cache, encoder="colors", scheduler=client)
    finally:
        client.wait_for_workers(2)
        client.unregister_worker_plugin(saboteur.name)


def test_a_worker_killed_in_mid_slide_loses_nothing(client, cohort, tmp_path):
    result = sabotaged(client, cohort, tmp_path / "cache", Saboteur("synthetic-005", once=tmp_path / "killed"))
    assert (tmp_path / "killed").exists()
    assert result.failures == {}
    assert_as_alone(cohort, tmp_path / "cache")


def test_a_slide_that_kills_every_worker_is_given_up_alone(client, cohort, tmp_path):
    result = sabotaged(client, cohort, tmp_path / "cache", Saboteur("synthetic-005"))
    assert list(result.failures) == ["synthetic-005"]
    assert "killed every worker" in featcache.info(tmp_path / "cache").sets[0].failures["synthetic-005"]
    assert_as_alone(cohort, tmp_path / "cache", lacking=["synthetic-005"])


def test_two_independent_jobs_leave_one_cache_whole(cohort, tmp_path):
    command = [Path(sys.executable).with_name("featcache"), "extract", cohort / "slides", "--cache", tmp_path / "cache"]
    jobs = [subprocess.Popen([*command, "--encoder", "colors"]) for _ in range(2)]
    assert [job.wait() for job in jobs] == [0, 0]
    assert_as_alone(cohort, tmp_path / "cache")

import json

import pytest

import featcache
from featcache.synthetic.demo_folder import NOTICE_TEXT


@pytest.mark.slow
def test_the_demo_finds_its_planted_signal_and_nothing_in_shuffled_outcomes(cli, tmp_path):
    result = cli("demo", "--out", tmp_path, "--json")
    found = json.loads(result.stdout)["comparison"]
    assert "synthetic" in result.stderr
    assert found["verdict"] == "adds"
    assert found["rows"][0]["with"] > 0.7
    assert (tmp_path / "report/report.html").is_file()

    shuffled = featcache.demo(out=tmp_path, shuffle=True).comparison
    assert shuffled.verdict == "not shown"
    assert shuffled.rows[0]["with_low"] < 0.5


def test_the_demo_leaves_other_files_alone(cli, tmp_path):
    (tmp_path / "clinical.csv").write_text("mine")
    assert "holds other files" in cli("demo", "--out", tmp_path, status=1).stderr
    assert (tmp_path / "clinical.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["clinical.csv", "slides/synthetic-001.svs"])
def test_the_demo_leaves_what_a_user_put_in_its_own_folder(cli, tmp_path, name):
    (tmp_path / "SYNTHETIC.txt").write_text(NOTICE_TEXT)
    (tmp_path / "slides").mkdir()
    (tmp_path / name).write_text("mine")
    assert "not known to be" in cli("demo", "--out", tmp_path, status=1).stderr
    assert (tmp_path / name).read_text() == "mine"

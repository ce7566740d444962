import doctest
import json

import pytest

import featcache
from featcache.synthetic.demo_folder import NOTICE_TEXT


@pytest.mark.slow
def test_the_demo_finds_its_planted_signal_and_nothing_in_shuffled_outcomes(cli, tmp_path, monkeypatch):
    """The first run is the docstring's example, which is too slow to run again with the other docstrings."""
    monkeypatch.chdir(tmp_path)
    text = featcache.demo.__doc__.replace("# doctest: +SKIP", "")
    example = doctest.DocTestParser().get_doctest(text, {}, "demo", None, None)
    assert not doctest.DocTestRunner().run(example, clear_globs=False).failed
    assert example.globs["result"].comparison.rows[0]["with"] > 0.7
    assert (tmp_path / "featcache-demo/report/report.html").is_file()

    result = cli("demo", "--shuffle", "--json")
    shuffled = json.loads(result.stdout)["comparison"]
    assert "synthetic" in result.stderr
    assert shuffled["verdict"] == "not shown"
    assert shuffled["rows"][0]["with_low"] < 0.5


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

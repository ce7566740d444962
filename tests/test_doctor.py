import tomllib
from pathlib import Path

from featcache.commands.doctor import EXTRAS


def test_doctor_knows_every_extra():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    declared = project["optional-dependencies"]
    assert EXTRAS.keys() == declared.keys() - {"dev"}
    for extra, (package, _) in EXTRAS.items():
        assert any(package in requirement for requirement in declared[extra]), extra

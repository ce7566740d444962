import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import featcache
from featcache.encoders.registry import REGISTRY
from featcache.encoders.resolve import resolve
from featcache.synthetic.slides import write_slide
from tests.encoders.helpers import tissue_patches


def test_the_list_has_each_encoders_scale_and_licence(cli):
    rows = {line.split()[0]: line.split() for line in cli("encoders").stdout.splitlines()[1:]}
    assert list(rows) == list(REGISTRY)
    assert rows["resnet18"][1:6] == ["512", "224", "1.0", "open", "BSD-3-Clause"]
    assert rows["virchow2"][4:6] == ["gated", "non-commercial"]
    assert "colors" in json.loads(cli("encoders", "--json").stdout)["on_disk"]


def test_a_downloaded_folder_is_the_same_encoder(cli, tmp_path):
    for _ in range(2):
        assert str(tmp_path / "resnet18") in cli("encoders", "--download", "resnet18", "--out", tmp_path).stdout
    copy = resolve((tmp_path / "resnet18").rename(tmp_path / "carried"))
    assert (copy.embedding(), copy.name, copy.mpp) == (resolve("resnet18").embedding(), "resnet18", 1.0)
    assert not any(file.is_symlink() for file in copy.folder.iterdir())


@pytest.mark.parametrize(
    "name", ["model.safetensors", "pytorch_model.bin", "config.json", "preprocessor_config.json", "featcache.json"]
)
@pytest.mark.parametrize("linked", [False, True])
def test_a_download_replaces_nothing(cli, tmp_path, name, linked):
    file = tmp_path / "resnet18" / name
    file.parent.mkdir()
    if linked:
        file.symlink_to(tmp_path / "elsewhere")
    file.write_text("{}")
    assert "move it away" in cli("encoders", "--download", "resnet18", "--out", tmp_path, status=1).stderr
    assert (file.read_text(), file.is_symlink(), list(file.parent.iterdir())) == ("{}", linked, [file])


def download_from(handler, home, offline="0"):
    """Run the command against a hub on this machine, and return what it says on failing."""
    with HTTPServer(("127.0.0.1", 0), handler) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HF_HOME": str(home),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_OFFLINE": offline,
        }
        words = [sys.executable, "-c", "from featcache_cli.main import main; main()", "encoders", "--download", "uni"]
        result = subprocess.run(words, env=environment, capture_output=True, text=True)
        hub.shutdown()
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("status", "code", "offline", "message"),
    [
        (401, "GatedRepo", "0", "Ask for access at https://huggingface.co/MahmoodLab/UNI"),
        (404, "RepoNotFound", "0", "neither a folder nor a model"),
        (404, "EntryNotFound", "0", "not a timm or transformers model"),
        (403, "", "0", "could not be downloaded"),
        (404, "", "1", "featcache encoders --download MahmoodLab/UNI --out DIR"),
    ],
)
def test_a_refusal_by_the_hub_says_what_to_do(tmp_path, status, code, offline, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    assert message in download_from(Hub, tmp_path, offline)


@pytest.mark.slow
def test_a_dropped_download_says_what_to_do(tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", "b" * 40)
            self.send_header("Content-Length", "1000")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()

    assert "could not be downloaded" in download_from(Hub, tmp_path)


def test_a_home_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "Set HF_HOME" in download_from(BaseHTTPRequestHandler, tmp_path / "file" / "home")


@pytest.mark.slow
@pytest.mark.parametrize(("scanned", "side"), [(0.5, 256), (0.25, 512)])
def test_the_manuals_scale_gives_tridents_field_of_view(cli, tmp_path, scanned, side):
    slide = write_slide(tmp_path / "a.svs", tissue_patches(1, 1024)[0], mpp=scanned)
    cli("extract", slide, "--cache", tmp_path / "cache", "--encoder", "colors", "--mpp", 0.5714)
    features = featcache.Cache(tmp_path / "cache").open_set()
    assert (features.record("a").footprint, features.recipe.embedding["patch_size"]) == (side, 224)

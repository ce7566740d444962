import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from featcache.encoders.registry import REGISTRY
from featcache.encoders.resolve import resolve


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


def test_a_download_replaces_no_other_weights(cli, tmp_path):
    (tmp_path / "resnet18").mkdir()
    (tmp_path / "resnet18" / "model.safetensors").write_text("mine")
    assert (
        "already holds other weights" in cli("encoders", "--download", "resnet18", "--out", tmp_path, status=1).stderr
    )
    assert (tmp_path / "resnet18" / "model.safetensors").read_text() == "mine"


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

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        environment = {
            "PATH": os.environ["PATH"],
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_OFFLINE": offline,
        }
        words = [sys.executable, "-c", "from featcache_cli.main import main; main()", "encoders", "--download", "uni"]
        result = subprocess.run(words, env=environment, capture_output=True, text=True)
        hub.shutdown()
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr

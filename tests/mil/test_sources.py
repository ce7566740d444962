import pytest

from featcache.mil import sources
from featcache.mil.heads.registry import head_named


@pytest.mark.parametrize(
    ("head", "asked", "given"),
    [("abmil", "auto", "auto"), ("auto", "auto", "cpu"), ("extremes", "auto", "cpu"), ("auto", "cuda", "cuda")],
)
def test_closed_form_heads_get_a_gpu_only_on_request(monkeypatch, head, asked, given):
    monkeypatch.setattr(sources, "choose_devices", lambda name: [name])
    assert sources.device_for(head_named(head), asked) == given

"""A split's model as a safetensors file, which is also the checkpoint that an interrupted run resumes from."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from featcache.mil.training.loop import LearningCurve
from featcache.mil.training.models import SplitModel
from featcache_stats.common.errors import DataError
from featcache_stats.common.files import replacing


def write_checkpoint(path: Path, model: SplitModel, run_id: str) -> None:
    tensors = {
        **{f"head.{name}": value for name, value in model.weights.items()},
        **{f"encoder.{name}": value for name, value in model.encoder_weights.items()},
        "scores.validation": torch.tensor(model.validation_scores),
        "scores.test": torch.tensor(model.test_scores),
        "curve.train": torch.tensor(model.curve.train),
        "curve.validation": torch.tensor(model.curve.validation),
    }
    about = json.dumps({"fit": run_id, "split": model.number, "candidate": model.candidate})
    with replacing(path) as partial:
        partial.write_bytes(save({name: value.contiguous() for name, value in tensors.items()}, {"featcache": about}))


def _with_current_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the weights of version 1, whose heads held their own scaling."""
    if "sharpness" not in weights:
        return weights
    scaling = {
        "project.centre": "centre", "project.factor": "factor", "sharpness": "inverse_temperature", "shift": "shift",
        "scale": "scale",
    }  # fmt: skip
    return {
        scaling.get(name, "network." + name.replace("decide.", "output_layer.")): value
        for name, value in weights.items()
    }


def read_checkpoint(path: Path, run_id: str, *, with_encoder: bool = False) -> SplitModel:
    """Read a model, refusing one that another fit wrote."""
    advice = "copy the run again, or delete that file and give the same fit-mil command to train that split again"
    try:
        with safe_open(path, "pt") as file:

            def part(name: str) -> dict[str, Tensor]:
                keys = (key.partition(".") for key in file.keys())  # noqa: SIM118
                return {rest: file.get_tensor(f"{name}.{rest}") for first, _, rest in keys if first == name}

            about = json.loads((file.metadata() or {})["featcache"])
            scores = part("scores")
            curve = part("curve")
            if about["fit"] != run_id:
                raise DataError(f"{path} was not trained with this run's settings; {advice}")
            return SplitModel(
                about["split"],
                _with_current_names(part("head")),
                part("encoder") if with_encoder else {},
                about["candidate"],
                LearningCurve(curve["train"].tolist(), curve["validation"].tolist()),
                scores["validation"].numpy(),
                scores["test"].numpy(),
            )
    except (SafetensorError, FileNotFoundError, KeyError, ValueError):
        raise DataError(f"{path} is missing or damaged; {advice}") from None

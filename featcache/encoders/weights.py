"""Model folders: fetching one from the Hugging Face hub, and finding and hashing the weights in it."""

import hashlib
import json
import logging
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError
from featcache_stats.common.library_caches import is_writable

if TYPE_CHECKING:
    import huggingface_hub
    import timm
    from huggingface_hub import errors
else:
    huggingface_hub = deferred("huggingface_hub")
    timm = deferred("timm")
    errors = deferred("huggingface_hub.errors")

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
# In the order that timm and transformers prefer them, so that the file hashed is the file loaded.
WEIGHTS = ("model.safetensors", "pytorch_model.bin")

log = logging.getLogger(__name__)


def weights_file(folder: Path, file: str = "") -> Path | None:
    """The folder's weights: `file`, or else one of the usual names."""
    return next((folder / name for name in ((file,) if file else WEIGHTS) if (folder / name).is_file()), None)


def hash_weights(path: Path) -> str:
    """The file's SHA-256. The hub's cache names each file by it, which saves reading gigabytes on every run."""
    target = path.resolve()
    if target.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", target.name):
        return target.name
    with target.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path}: not valid JSON ({error}); mend it or download the model again") from None
    if not isinstance(content, dict):
        raise DataError(f"{path}: expected a JSON object, in braces")
    return content


def cached_folder(repository: str, file: str = "") -> Path | None:
    """The repository's folder if its weights are already on this machine. The network is not used."""
    found = huggingface_hub.try_to_load_from_cache(repository, file or CONFIG)
    folder = Path(found).parent if isinstance(found, str) else _converted_folder(repository)
    return folder if weights_file(folder, file) else None


def _converted_folder(repository: str) -> Path:
    return Path(huggingface_hub.constants.HF_ASSETS_CACHE, "featcache", repository)


def fetch(repository: str, file: str = "") -> Path:
    """The repository's folder, downloaded once and then never updated, so that a study keeps its weights."""
    try:
        if cached := cached_folder(repository, file):
            return cached
        _check_writable(repository)
        return _convert(repository) or _download(repository, file)
    except errors.GatedRepoError:
        raise DataError(
            f"{repository} is gated. Ask for access at https://huggingface.co/{repository}; once it is granted, "
            "run `hf auth login` or set HF_TOKEN, and try again"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise DataError(
            f'"{repository}" is neither a folder nor a model on the Hugging Face hub; check the spelling, and for a '
            "private model run `hf auth login`"
        ) from None
    except DataError:
        raise
    # A dropped connection raises whatever the hub's transport of the day does: requests, httpx, urllib or Xet.
    except Exception as error:  # noqa: BLE001
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(
            f"the weights of {repository} are not on this machine and could not be downloaded ({cause}). "
            "Try again; or, where there is a network, run "
            f"`featcache encoders --download {repository} --out DIR`, and give the folder it makes to --encoder"
        ) from None


def _check_writable(repository: str) -> None:
    folder = Path(huggingface_hub.constants.HF_HUB_CACHE)
    if not is_writable(folder):
        raise DataError(
            f"the weights of {repository} are not on this machine, and {folder} cannot be written to. Set HF_HOME to a "
            f"folder that can, or run `featcache encoders --download {repository} --out DIR` elsewhere and give the "
            "folder it makes to --encoder"
        )


def timm_config(name: str) -> Any:
    """What timm knows of the weights called `name`, or None."""
    try:
        return timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # timm's answer to an unknown tag
        return None


def _convert(repository: str) -> Path | None:
    """Let timm fetch the few of its models, such as Xception, that it keeps elsewhere than under their name."""
    owner, _, name = repository.partition("/")
    config = timm_config(name) if owner == "timm" else None
    if config is None or config.hf_hub_id == repository:
        return None
    folder = _converted_folder(repository)
    model = timm.create_model(name, pretrained=True)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as partial:
        timm.models.save_for_hf(model, partial, safe_serialization=True)
        for file in (CONFIG, WEIGHTS[0]):
            Path(partial, file).replace(folder / file)
    return folder


def _download(repository: str, file: str) -> Path:
    def get(name: str) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError:
            return None

    if file:
        log.info("Downloading the weights of %s", repository)
        return Path(huggingface_hub.hf_hub_download(repository, file)).parent
    if config := get(CONFIG):
        log.info("Downloading the weights of %s", repository)
        if "model_type" in read_json(config):
            get(PREPROCESSOR)
        # The weights come last: they mark the folder as complete.
        if any(map(get, WEIGHTS)):
            return config.parent
    raise DataError(f"{repository} is not a timm or transformers model: it needs {CONFIG} and {' or '.join(WEIGHTS)}")

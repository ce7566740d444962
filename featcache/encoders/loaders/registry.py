"""The loaders, by the name that a spec gives as its `library`."""

from featcache.encoders.loaders import module, timm, transformers
from featcache.encoders.loaders.base import Loader

LOADERS = {
    "timm": Loader(timm.build, "architecture", timm.describe),
    "transformers": Loader(transformers.build, "model_type", transformers.describe),
    "module": Loader(module.build),
}

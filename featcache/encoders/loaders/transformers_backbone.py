"""A transformers model behind timm's names."""

import inspect
from typing import Any

from torch import Tensor, nn

_CLASS_TOKENS = ("cls_token", "class_embedding")


def size_keywords(module: nn.Module) -> dict[str, bool]:
    """The keywords with which it takes images of any size."""
    keyword = "interpolate_pos_encoding"
    return {keyword: True} if keyword in inspect.signature(module.forward).parameters else {}


class TransformersBackbone(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        names = {name.rpartition(".")[2] for name, _ in model.named_parameters()}
        self.has_class_token = not names.isdisjoint(_CLASS_TOKENS)
        registers = getattr(model.config, "num_register_tokens", 0) if "register_tokens" in names else 0
        self.num_prefix_tokens = self.has_class_token + ("distillation_token" in names) + registers
        self.keywords = size_keywords(model)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images, **self.keywords).last_hidden_state

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self.keywords)
        # A model that is trained against text gives its projection.
        return output.image_embeds if "image_embeds" in output else output.pooler_output.flatten(1)

"""The heads by name."""

from featcache.mil.heads.base import Head
from featcache.mil.heads.pooling import AttentionHead, LinearHead, MaxHead, MeanHead
from featcache.mil.heads.transmil import TransMilHead

HEADS: dict[str, type[Head]] = {
    "mean": MeanHead,
    "max": MaxHead,
    "abmil": AttentionHead,
    "transmil": TransMilHead,
    "linear": LinearHead,
}

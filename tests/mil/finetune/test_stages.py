import pytest
import torch
from torch import nn

from featcache.encoders.networks import build_network
from featcache.encoders.resolve import resolve
from featcache.mil.finetune.stages import divide
from featcache_stats.common.errors import DataError
from tests.encoders.helpers import save_timm, small_network, tissue_patches

PIXELS = torch.from_numpy(tissue_patches(2, 64))


def divided(source, stages):
    network, _ = build_network(resolve(source), 64)
    return network, *divide(network, stages, PIXELS[:1])


@pytest.mark.parametrize(
    ("architecture", "stages", "trained"),
    [
        ("resnet10t", 1, ["layer4"]),
        ("resnet10t", 2, ["layer3", "layer4"]),
        ("test_vit2", 1, ["blocks.7", "fc_norm"]),
        ("convnext_atto", 1, ["stages.3", "head"]),
    ],
)
def test_only_the_last_stages_train_and_the_halves_make_the_whole(tmp_path, architecture, stages, trained):
    save_timm(tmp_path, architecture)
    network, frozen, tuned = divided(tmp_path, stages)
    assert list(tuned.trained) == [f"backbone.{name}" for name in trained]
    assert {name for name, weight in network.named_parameters() if weight.requires_grad} <= set(tuned.weights())
    assert not any(weight.requires_grad for weight in frozen.parameters())
    torch.testing.assert_close(tuned(frozen(PIXELS)), network(PIXELS))


def test_a_network_that_cannot_be_cut_still_trains_only_its_last_stage():
    class Branching(nn.Sequential):
        def forward(self, images):
            return super().forward(images if images.sum() > 0 else -images)

    network, frozen, tuned = divided(Branching(*small_network()), 1)
    tuned(PIXELS).sum().backward()
    assert frozen is None
    assert {name[:10] for name, weight in network.named_parameters() if weight.grad is not None} == {"backbone.2"}


@pytest.mark.parametrize("adapts", [False, True])
def test_batch_norm_learns_only_in_trained_stages_that_adapt(adapts):
    network, frozen, tuned = divided(small_network(), 1)
    tuned.adapts = adapts
    tuned.train()(frozen(PIXELS))
    tuned.eval()(frozen(PIXELS))
    assert [int(stage[1].num_batches_tracked) for stage in network.backbone[:3]] == [0, 0, int(adapts)]


def test_weights_of_other_stages_are_refused():
    with pytest.raises(DataError, match="do not fit"):
        divided(small_network(), 1)[2].load_weights(divided(small_network(), 2)[2].weights())

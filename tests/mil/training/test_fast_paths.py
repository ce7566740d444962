"""Each fast path of training, held to the plain one."""

import tempfile

import numpy as np
import pytest
import torch

from featcache.mil.data.bags import CPU, FileBags, MemoryBags
from featcache.mil.data.batches import by_length, fetch, sample
from featcache.mil.heads.grouped import product
from featcache.mil.heads.maximum import MaxHead
from featcache.mil.heads.registry import HEADS
from featcache.mil.heads.scaled import ScaledHead
from featcache.mil.training.scoring import whole_bag_outputs

RNG = np.random.default_rng(0)


def values(*shape):
    return torch.from_numpy(RNG.standard_normal(shape, np.float32))


@pytest.mark.parametrize("rows", [1600, 1601])
def test_a_large_product_and_its_gradients_are_torchs(rows):
    inputs = [values(*shape).requires_grad_() for shape in ((1, rows, 128), (1, 128, 16), (1, 1, 16))]
    found, expected = product(*inputs), inputs[0] @ inputs[1] + inputs[2]
    gradients = [torch.autograd.grad(result.sin().sum(), inputs) for result in (found, expected)]
    torch.testing.assert_close([found, *gradients[0]], [expected, *gradients[1]], atol=5e-3, rtol=1e-3)


def test_the_sparse_gradient_of_max_is_the_dense_one():
    head, features = MaxHead(width=5, outputs=2, hidden=8), values(3, 7, 5)
    mask = torch.arange(7) < torch.tensor([[7], [1], [4]])
    sparse, dense = (
        torch.autograd.grad(head(given, mask)[0].square().sum(), list(head.parameters()))
        for given in (features, features.clone().requires_grad_())
    )
    torch.testing.assert_close(sparse, dense)


def test_a_batch_divided_by_length_holds_the_same_patches_with_less_padding():
    bags = MemoryBags.of([values(size, 2).numpy() for size in (5, 900, 7, 300, 6, 8)])
    plan = sample(bags, np.arange(6)[None], 800, [RNG])
    (whole,) = fetch(bags, [plan])
    pieces = list(fetch(bags, by_length(plan)))
    assert sorted(patient for piece in pieces for patient in piece.patients[0].tolist()) == list(range(6))
    assert sum(piece.mask.numel() for piece in pieces) < whole.mask.numel() / 2
    for piece in pieces:
        assert torch.equal(piece.features, whole.features[:, piece.patients[0], : piece.mask.shape[-1]])


@pytest.mark.parametrize("name", ["max", "abmil", "extremes", "transmil"])
def test_large_bags_score_in_place_as_they_do_in_a_batch(name):
    sizes = [2100, 9, 2060]
    stored = values(2 * sum(sizes), 256).half()  # two views of each patch
    head = ScaledHead(HEADS[name], width=256, outputs=2, hidden=8, dropout=0, seeds=[0]).eval()
    head.network.output_layer.weight.data.fill_(0.1)[:, 0] = 1
    patients = np.array([[2, 1, 0]])
    in_memory = MemoryBags(stored, sizes, CPU, views=2)
    (batch,) = fetch(in_memory, [sample(in_memory, patients, None)])
    expected = head(batch.features, batch.mask)[0].detach()
    with tempfile.TemporaryFile() as file:
        file.write(stored.numpy().data)
        file.flush()
        for bags in (in_memory, FileBags(file, sizes, 256, CPU, views=2)):
            torch.testing.assert_close(whole_bag_outputs(head, bags, patients), expected, atol=1e-4, rtol=1e-4)

import pytest
import torch
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from featcache.mil.heads.grouped import ATTENTION_GAIN, GroupRNG, Standardisation
from featcache.mil.heads.registry import HEADS
from featcache.mil.heads.transmil import ATTENTION_HEADS

SHAPE = {"width": 6, "hidden": 8, "outputs": 3}


def made(name, seeds=(1,), dropout=0.0):
    """A head whose weights are all random, as after training."""
    head = HEADS[name].network_class()(**SHAPE, dropout=dropout, rng=GroupRNG(seeds)).requires_grad_(False).eval()
    noise = GroupRNG(seeds)
    for weight in head.parameters():
        weight += 0.4 * (noise.uniform(*weight.shape[1:]) - 0.5)
    return head


def bag(size, seed=0):
    return torch.randn(size, SHAPE["width"], generator=torch.Generator().manual_seed(seed))


def alone(head, features):
    outputs, attention = head(features[None], torch.ones(1, len(features), dtype=torch.bool))
    return outputs[0], attention[0]


def linear(layer, values):
    return values @ layer.weight[0] + layer.bias[0, 0]


@pytest.mark.parametrize("name", HEADS)
def test_bags_of_1_7_and_50000_give_the_same_alone_or_batched(name):
    head, sizes = made(name), (1, 7, 300, 50_000)
    bags = [bag(size, size) for size in sizes]
    padded = torch.nn.utils.rnn.pad_sequence(bags, batch_first=True, padding_value=99)
    outputs, attention = head(padded, torch.arange(max(sizes)) < torch.tensor(sizes)[:, None])
    for place, features in enumerate(bags):
        own_outputs, own_attention = alone(head, features)
        assert own_attention.shape == (len(features),)
        assert own_attention.sum() == pytest.approx(1, abs=1e-4)
        torch.testing.assert_close(outputs[place], own_outputs, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(attention[place, : len(features)], own_attention, atol=1e-6, rtol=1e-3)
        assert not attention[place, len(features) :].any()


@pytest.mark.parametrize("name", HEADS)
def test_each_model_of_a_group_is_what_it_would_be_alone(name):
    bags = torch.stack([bag(10, 1), bag(10, 2)])
    together, _ = made(name, (5, 6)).forward_group(bags[:, None], torch.ones(2, 1, 10, dtype=torch.bool), None, None)
    for place, seed in enumerate((5, 6)):
        torch.testing.assert_close(together[place, 0], alone(made(name, (seed,)), bags[place])[0])


@pytest.mark.parametrize("name", HEADS)
def test_only_transmil_minds_the_order(name):
    head, features = made(name), bag(30)
    same = torch.allclose(alone(head, features)[0], alone(head, features.roll(4, 0))[0], atol=1e-5)
    assert same == (name != "transmil")


def test_folded_standardisation_equals_standardising_first():
    head, features = made("abmil"), bag(20)
    expected = alone(head, features)[0]
    scaling = Standardisation(torch.full((1, 1, 6), 7.0), torch.full((1, 6, 1), 1 / 30))
    outputs, _ = head.forward_group(
        30 * features[None, None] + 7, torch.ones(1, 1, 20, dtype=torch.bool), None, scaling
    )
    torch.testing.assert_close(outputs[0, 0], expected)


def test_dropout_on_the_linear_head_drops_features_and_never_a_whole_prediction():
    head, mask = made("linear", dropout=0.25), torch.ones(1, 4000, 1, dtype=torch.bool)
    features = (bag(1) + 7).expand(1, 4000, 1, -1)
    scaling = Standardisation(torch.full((1, 1, 6), 7.0), torch.full((1, 6, 1), 2.0))
    plain = head.forward_group(features, mask, None, scaling)[0]
    dropped = head.train().forward_group(features, mask, None, scaling)[0]
    assert dropped.all()
    assert len(dropped[0].unique(dim=0)) > 20
    torch.testing.assert_close(dropped.mean(1), plain.mean(1), atol=0.02, rtol=0)


def test_mean_and_max_follow_their_formulas():
    features, mean, peak = bag(9), made("mean"), made("max")
    torch.testing.assert_close(
        alone(mean, features)[0], linear(mean.output_layer, linear(mean.project, features.mean(0)).relu())
    )
    torch.testing.assert_close(
        alone(peak, features)[0], linear(peak.output_layer, linear(peak.project, features).relu().amax(0))
    )


def test_abmil_is_gated_attention_on_the_differences_from_the_bags_mean():
    head, features = made("abmil"), bag(9)
    patches = linear(head.project, features).relu()
    content, gate = linear(head.gates, patches - patches.mean(0)).chunk(2, 1)
    attention = (ATTENTION_GAIN * linear(head.attend, content.tanh() * gate.sigmoid())).softmax(0).flatten()
    torch.testing.assert_close(alone(head, features), (linear(head.output_layer, attention @ patches), attention))


def test_transmil_equals_plain_attention_and_three_convolutions_on_a_short_bag():
    head, features, hidden = made("transmil"), bag(16), SHAPE["hidden"]

    def attend(layer, queries, keys, gain=1):
        queries, keys = (functional.layer_norm(each, (hidden,)) for each in (queries, keys))
        parts = linear(layer.query, queries), linear(layer.key, keys), linear(layer.value, keys)
        by_head = zip(*(each.chunk(ATTENTION_HEADS, 1) for each in parts), strict=True)
        mixed = [(gain * q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in by_head]
        return linear(layer.mix, torch.cat(mixed, 1))

    tokens = torch.cat([head.token[0, 0], linear(head.project, features).relu()])
    tokens = tokens + attend(head.first, tokens, tokens)
    image = tokens[1:].T.reshape(hidden, 4, 4)
    image = image + sum(
        functional.conv2d(image, each[0][:, None], padding="same", groups=hidden) for each in head.position.kernels
    )
    token = tokens[:1] + attend(head.second, tokens[:1], image.flatten(1).T, ATTENTION_GAIN)
    expected = linear(head.output_layer, functional.layer_norm(token[0], (hidden,)))
    torch.testing.assert_close(alone(head, features)[0], expected)


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_memory_of_transmil_is_linear_in_the_bag():
    def allocated(size):
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as watched:
            alone(made("transmil"), bag(size))
        return sum(max(event.self_cpu_memory_usage, 0) for event in watched.events())

    assert 2 < allocated(16_000) / allocated(4_000) < 4.5

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.losses import LOSSES, Targets
from shortlist_trainer.tklr.relabelling import Voter, pseudo_labels, vote


def double_sum(name, scores, positives, probabilities):
    """The definition, one pair of labels at a time. Exponents are shifted only so that 1e4 fits."""
    true, *pseudo = positives
    if name == "ce":
        pseudo = []
    weights = {true: 1.0} | {p: probabilities[i + 1] if name == "tklr" else 1.0 for i, p in enumerate(pseudo)}
    negatives = [n for n in range(len(scores)) if n not in weights]
    terms = [(1.0, scores[0] * 0)]
    terms += [(w, scores[n] - scores[p]) for n in negatives for p, w in weights.items() if w > 0]
    if name != "tklr-no-rank":
        terms += [(1.0, scores[p] - scores[true]) for p in pseudo]
    shift = max(exponent.item() for _, exponent in terms)
    return shift + torch.log(sum(w * torch.exp(exponent - shift) for w, exponent in terms))


def value_and_gradient(function, scores):
    scores = scores.clone().requires_grad_()
    value = function(scores)
    return value.detach(), torch.autograd.grad(value.sum(), scores)[0]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("scale", [1, 30, 1e4])
@given(labels=st.integers(2, 8), k=st.sampled_from([1, 2, 5, 8, 20]), seed=st.integers(0, 999))
@settings(max_examples=25)
def test_loss_equals_the_naive_double_sum(name, scale, labels, k, seed):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randn(3, labels, generator=generator, dtype=torch.float64)
    scores = scores.sign() * scale if scale == 1e4 else scores * scale
    ensemble = torch.rand(3, labels, generator=generator, dtype=torch.float64).softmax(1)
    targets = pseudo_labels(ensemble, torch.randint(labels, (3,), generator=generator), k)

    def naive(s):
        rows = zip(s, targets.positives.tolist(), targets.probabilities.tolist(), strict=True)
        return torch.stack([double_sum(name, *row) for row in rows])

    expected = value_and_gradient(naive, scores)
    torch.testing.assert_close(
        value_and_gradient(lambda s: LOSSES[name].function(s, targets), scores), expected
    )
    single = Targets(targets.positives, targets.probabilities.float())
    in_fp32 = value_and_gradient(lambda s: LOSSES[name].function(s, single), scores.float())
    torch.testing.assert_close(in_fp32, expected, check_dtype=False, atol=3e-3, rtol=1e-4)


def test_pseudo_labels_of_no_weight_give_cross_entropy():
    scores = torch.randn(1, 6, generator=torch.Generator().manual_seed(0))
    targets = Targets(torch.tensor([[2, 0, 5]]), torch.tensor([[1.0, 0.0, 0.0]]))
    torch.testing.assert_close(
        *(
            value_and_gradient(lambda s, n=name: LOSSES[n].function(s, targets), scores)
            for name in ("tklr", "ce")
        )
    )


def test_a_worked_example():
    targets = Targets(torch.tensor([[0, 1]]), torch.tensor([[0.6, 0.25]]))
    value = LOSSES["tklr"].function(torch.tensor([[4.0, 2.0, 1.0]]).log(), targets)
    assert value.item() == pytest.approx(math.log(1 + 1 * (1 / 4 + 0.25 / 2) + 2 / 4))


def test_the_votes_of_linear_classifiers_are_squared():
    head = FlatHead.given(torch.zeros(3, 2), torch.tensor([0.5, 0.2, 0.3]).log())
    features, plain = torch.ones(1, 2), Targets.plain(torch.tensor([0]))

    whole, linear = (vote([Voter(head, features, seen)], plain, 2) for seen in (None, torch.ones(1)))

    assert whole.positives.tolist() == linear.positives.tolist() == [[0, 2]]
    assert (whole.probabilities[0, 1].item(), linear.probabilities[0, 1].item()) == pytest.approx((0.3, 0.09))


def test_positives_are_the_true_label_and_the_most_probable_others():
    targets = pseudo_labels(torch.tensor([[0.1, 0.5, 0.15, 0.25]] * 2), torch.tensor([0, 1]), k=3)
    assert targets.positives.tolist() == [[0, 1, 3], [1, 3, 2]]
    assert targets.probabilities[0].tolist() == pytest.approx([0.1, 0.5, 0.25])


def naive_for_sets(scores, true, pseudo, weighted, rank):
    """`pseudo` maps labels to their probabilities."""
    weights = dict.fromkeys(true, 1) | {label: p if weighted else 1 for label, p in pseudo.items()}
    negative = sum(math.exp(score) for label, score in enumerate(scores) if label not in weights)
    total = 1 + negative * sum(weight * math.exp(-scores[label]) for label, weight in weights.items())
    total += rank * sum(math.exp(scores[p] - scores[y]) for y in true for p in pseudo)
    binary = sum(math.log1p(math.exp(-s if label in true else s)) for label, s in enumerate(scores))
    return math.log(total) + binary, binary


@pytest.mark.parametrize(
    ("name", "weighted", "rank"),
    [("tklr", True, True), ("tklr-paper", False, True), ("tklr-no-rank", False, False)],
)
def test_the_losses_for_sets_follow_their_formula_with_any_number_of_labels(name, weighted, rank):
    rows = [([0, 3], {1: 0.25}), ([], {2: 0.5, 0: 0.125}), ([], {}), ([0, 1, 2, 3, 4], {}), ([4], {})]
    positives = [label for true, pseudo in rows for label in (*true, *pseudo)]
    probabilities = torch.tensor([p for true, pseudo in rows for p in (*[1.0] * len(true), *pseudo.values())])
    offsets = torch.tensor([0, *(len(true) + len(pseudo) for true, pseudo in rows)]).cumsum(0)
    ragged = Targets(torch.tensor(positives), probabilities, true=probabilities == 1, offsets=offsets)
    scores = (3 * torch.randn(5, 5, generator=torch.Generator().manual_seed(0))).requires_grad_()
    losses = [LOSSES[loss].for_sets(scores, ragged.take(torch.arange(5))) for loss in (name, "ce")]
    expected = [
        naive_for_sets(own, *row, weighted, rank) for own, row in zip(scores.tolist(), rows, strict=True)
    ]
    torch.testing.assert_close(torch.stack(losses, 1), torch.tensor(expected))
    assert torch.autograd.grad(losses[0].sum(), scores)[0].isfinite().all()

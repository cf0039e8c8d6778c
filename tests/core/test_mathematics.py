import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Dirichlet
from torch.nn.functional import cross_entropy, one_hot

import edl
from edl import CrossEntropyBayesRisk, KLDivergenceLoss, MaximumLikelihoodLoss, Opinion, SquaredErrorBayesRisk
from edl.core import losses
from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.opinion import prediction_from
from edl.core.rule import Rule
from edl.core.schedules import interpolate
from tests.pretend_device import pretend

MODULES = [MaximumLikelihoodLoss, CrossEntropyBayesRisk, SquaredErrorBayesRisk, KLDivergenceLoss]
FIRST = torch.tensor([0])


def exact(module, evidence):
    """The textbook formulas at 80 digits, for true class 0."""
    with mpmath.workdps(80):
        alpha = [mpmath.mpf(value) + 1 for value in evidence]
        if module is KLDivergenceLoss:
            alpha[0] = mpmath.mpf(1)
        total = sum(alpha)
        if module is MaximumLikelihoodLoss:
            return float(mpmath.log(total / alpha[0]))
        if module is CrossEntropyBayesRisk:
            return float(mpmath.digamma(total) - mpmath.digamma(alpha[0]))
        if module is SquaredErrorBayesRisk:
            return float(1 - 2 * alpha[0] / total + sum(a * (a + 1) for a in alpha) / (total * (total + 1)))
        terms = [(a - 1) * (mpmath.digamma(a) - mpmath.digamma(total)) - mpmath.loggamma(a) for a in alpha]
        return float(mpmath.loggamma(total) - mpmath.loggamma(len(alpha)) + sum(terms))


def test_opinion_of_known_evidence():
    opinion = Opinion(torch.tensor([9.0, 0.0]))
    assert opinion.probability.tolist() == pytest.approx([10 / 11, 1 / 11])
    assert opinion.belief.tolist() == pytest.approx([9 / 11, 0])
    assert opinion.uncertainty.item() == pytest.approx(2 / 11)
    assert opinion.entropy.item() == pytest.approx(torch.distributions.Categorical(opinion.probability).entropy())


@pytest.mark.parametrize("prior", [0, 0.1, 1])
def test_belief_and_uncertainty_sum_to_one(prior):
    opinion = Opinion(torch.tensor([[3.0, 0.2, 40.0], [1e-5, 1e-3, 1e-4]]), prior)
    assert (opinion.belief.sum(-1) + opinion.uncertainty).tolist() == pytest.approx([1, 1])


def test_zero_evidence_is_unknown_at_any_threshold():
    answer = Rule(1).apply(prediction_from(torch.zeros(1, 1, 4), torch.zeros(1, 1, 4), 1, "vacuity"))
    assert answer.unknown.item() and answer.uncertainty.item() == 1
    assert answer.probabilities.tolist() == [[0.25] * 4] and not answer.belief.any()


def test_tiny_evidence_still_labels_and_ranks():
    outputs = torch.tensor([[[-90.0, -60.0], [-50.0, -70.0]]]).double()
    answer = prediction_from(outputs.exp(), outputs, 1, "vacuity")
    assert answer.label.tolist() == [1, 0] and answer.uncertainty.tolist() == [1, 1]
    assert answer.score[0] > answer.score[1]


@pytest.mark.parametrize(
    ("module", "evidence", "expected"),
    [
        (SquaredErrorBayesRisk, [1, 0], 1 / 3),
        (MaximumLikelihoodLoss, [1, 0], math.log(1.5)),
        (CrossEntropyBayesRisk, [1, 0], 1 / 2),
        (KLDivergenceLoss, [5, 1], math.log(2) - 1 / 2),
        (KLDivergenceLoss, [0, 1e4] + [0] * 8, 61.1),
        (KLDivergenceLoss, [0, 1e8] + [0] * 8, 144.0),
    ],
)
def test_known_values(module, evidence, expected):
    assert module()(torch.tensor([evidence], dtype=torch.float32), FIRST).item() == pytest.approx(expected, rel=5e-4)


@pytest.mark.parametrize("module", MODULES)
@given(st.lists(st.one_of(st.just(0.0), st.floats(-9, 8).map(lambda power: 10**power)), min_size=2, max_size=12))
def test_relative_error_against_mpmath(module, values):
    evidence = torch.tensor([values])
    expected = exact(module, evidence[0].tolist())
    assert module()(evidence, FIRST).item() == pytest.approx(expected, rel=1e-4, abs=1e-40)


@pytest.mark.parametrize("prior", [0.1, 1.0, 0.0])
def test_kl_equals_torch_distributions(prior):
    evidence = torch.rand(20, 5, generator=torch.Generator().manual_seed(0)).double() * 30
    reference = torch.full((5,), prior or 1.0).double()
    alpha = torch.cat([reference[:1].expand(20, 1), evidence[:, 1:] + prior], 1)
    expected = torch.distributions.kl_divergence(Dirichlet(alpha), Dirichlet(reference))
    torch.testing.assert_close(KLDivergenceLoss(prior=prior, reduction="none")(evidence, FIRST.expand(20)), expected)


def test_risks_are_expectations_over_the_dirichlet():
    torch.manual_seed(0)
    evidence = torch.tensor([[4.0, 1.0, 0.5]])
    p = Dirichlet(evidence[0] + 1).sample((200_000,))
    sampled = [-p[:, 0].mean().log(), -p[:, 0].log().mean(), (p - torch.eye(3)[0]).square().sum(1).mean()]
    assert [module()(evidence, FIRST).item() for module in MODULES[:3]] == pytest.approx(
        list(map(float, sampled)), rel=0.01
    )


@pytest.mark.parametrize("prior", [0.1, 1])
@pytest.mark.parametrize("name", sorted({*losses.LOSSES, "kl"} - {"correct_evidence_loss"}))  # RED holds u constant
def test_gradients(name, prior):
    loss, target = losses.LOSSES.get(name, losses.kl_divergence), torch.eye(3).double()
    evidence = torch.tensor([[2, 0.5, 7], [1e-4, 3, 2e-4], [40, 1, 0.1]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda e: loss(Opinion(e, prior), target), evidence)


def test_fisher_loss_against_the_full_matrix():
    alpha, y = torch.tensor([3.0, 1.5, 1.2]).double(), torch.eye(3)[0].double()
    fisher = torch.autograd.functional.hessian(lambda a: a.lgamma().sum() - a.sum().lgamma(), alpha)
    dirichlet = Dirichlet(alpha)
    expected = (((y - dirichlet.mean) ** 2 + dirichlet.variance) * alpha.polygamma(1)).sum() - 0.005 * fisher.logdet()
    assert losses.fisher_loss(Opinion(alpha - 1), y).item() == pytest.approx(expected.item())


def test_relaxed_loss_and_its_uncertainty():
    opinion = Opinion(torch.tensor([0.7, 0.1]), prior=0.1)
    assert losses.squared_error_loss(opinion, torch.tensor([1.0, 0])).item() == pytest.approx(0.08)
    assert opinion.uncertainty.item() == pytest.approx(0.2)


def test_red_pulls_on_the_true_output_where_there_is_no_evidence():
    outputs = torch.tensor([[0.0, 0.0], [-25.0, -25.0]], dtype=torch.float64, requires_grad=True)
    loss = losses.correct_evidence_loss(Opinion(outputs.exp()), torch.eye(2)[[0, 0]])
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([math.log(2), math.log(2) + 25])
    assert outputs.grad.flatten().tolist() == pytest.approx([-0.75, 0.25, -1, 0], abs=1e-6)


def test_no_prior_makes_maximum_likelihood_a_softmax():
    outputs, labels = torch.tensor([[2.0, -1, 0.3], [-4, 9, 1]]), torch.tensor([0, 2])
    assert MaximumLikelihoodLoss(prior=0)(outputs.exp(), labels) == pytest.approx(cross_entropy(outputs, labels))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("function", EVIDENCE_FUNCTIONS)
def test_extreme_outputs_stay_finite(function, dtype):
    to_evidence, labels = EVIDENCE_FUNCTIONS[function], torch.tensor([0, 0, 1, 2])
    outputs = (1e4 * torch.tensor([[1, -1, -1], [-1, 1, 1], [-1, -1, -1], [1, 1, 1]])).to(dtype).requires_grad_()
    totals = [module()(to_evidence(outputs), labels) for module in MODULES]
    for prior in (0, 1) if function == "exp" else (1,):
        totals += [
            loss(Opinion(to_evidence(outputs.double()), prior), one_hot(labels, outputs.shape[1]).double()).sum()
            for loss in (*losses.LOSSES.values(), losses.kl_divergence)
        ]
    for total in totals:
        assert total.isfinite() and torch.autograd.grad(total, outputs)[0].isfinite().all()


@pytest.mark.parametrize("module", MODULES)
def test_indices_equal_one_hot_when_the_batch_is_as_long_as_the_classes(module):
    evidence, labels = torch.arange(9.0).view(3, 3), torch.tensor([2, 0, 0])
    assert (
        module()(evidence, labels)
        == module()(evidence, one_hot(labels, 3).float())
        == module()(evidence, one_hot(labels, 3))
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("as_indices", [True, False])
def test_maps_weights_and_ignored_pixels_act_as_in_cross_entropy(reduction, as_indices):
    torch.manual_seed(0)
    evidence, weight, target = torch.rand(2, 3, 4, 5) * 9, torch.tensor([1, 2, 0.5]), torch.randint(3, (2, 4, 5))
    if as_indices:
        target[0, 1] = -100
    else:
        target = one_hot(target, 3).movedim(-1, 1).float()
    expected = cross_entropy((evidence + 1).log(), target, weight, reduction=reduction)
    torch.testing.assert_close(MaximumLikelihoodLoss(weight, reduction=reduction)(evidence, target), expected)


@pytest.mark.parametrize(
    ("evidence", "target", "cause"),
    [
        ([[1.0]], [0], "fewer than two"),
        ([[1.0, 2.0]], [[1.0, 1.0]], "multi-hot"),
        ([[-1.0, 2.0]], [0], "negative"),
        ([[1.0, 2.0]], [2], "out of range"),
        ([[1.0, 2.0]], [0, 1, 1], "does not fit"),
    ],
)
def test_bad_input_is_named(evidence, target, cause):
    with pytest.raises(edl.UserError, match=cause):
        SquaredErrorBayesRisk()(torch.tensor(evidence), torch.tensor(target))


def test_schedule_is_level_beyond_its_knots():
    values = [interpolate([(0.1, 0), (0.2, 0.01), (0.6, 1)], at) for at in (0, 0.15, 0.4, 0.6, 1)]
    assert values == pytest.approx([0, 0.005, 0.505, 1, 1])


def test_track_statistics_splits_and_skips_empty_sides():
    from labml import tracker
    from labml.internal.tracker import tracker_singleton

    from edl.training.isolation import isolated_labml

    with isolated_labml(), tracker.namespace("train"):
        edl.TrackStatistics()(torch.tensor([[9.0, 0], [0, 2]], requires_grad=True), torch.eye(2))
        means = {name: entry.get_mean() for name, entry in tracker_singleton().indicators.items()}
    expected = {"accuracy.train": 1, "u.succ.train": (2 / 11 + 1 / 2) / 2, "prob.succ.train": (10 / 11 + 3 / 4) / 2}
    assert means == pytest.approx(expected)


@pytest.mark.parametrize("prior", [1, 0.1, 1e-9])
def test_zero_evidence_still_has_a_gradient(prior):
    evidence = torch.zeros(1, 3, requires_grad=True)
    Opinion(evidence, prior).strength.sum().backward()
    assert evidence.grad.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("prior", [1, 0.1])
def test_the_outlier_loss_is_minus_the_log_of_u(prior):
    evidence = torch.tensor([[0.0, 0, 0], [3, 0, 0], [1, 20, 300]], dtype=torch.float64)
    mass = 3 * prior
    expected = [-math.log(mass / (mass + total)) for total in (0, 3, 321)]
    assert losses.outlier_loss(Opinion(evidence, prior)).tolist() == pytest.approx(expected)


def test_the_label_follows_the_evidence_where_it_falls_with_the_output():
    outputs = torch.tensor([[[-3.0, 2.0, 0.0]]])
    assert prediction_from(outputs.square(), outputs, 1, "vacuity").label == 0


@pytest.mark.parametrize("evidence", [0.01, math.nan, math.inf])
def test_next_to_no_evidence_and_numbers_that_are_not_finite_are_never_an_answer(evidence):
    values = torch.full((1, 1, 100), evidence)
    assert Rule(1).apply(prediction_from(values, values, 1, "vacuity")).unknown


@pytest.mark.parametrize("module", MODULES)
def test_soft_targets_act_as_documented(module):
    evidence, soft = torch.tensor([[3.0, 1.0, 0.5]]).double(), torch.tensor([[0.7, 0.3, 0.0]]).double()
    mixed = 0.7 * module()(evidence, FIRST) + 0.3 * module()(evidence, FIRST + 1)
    if module is SquaredErrorBayesRisk:
        mixed -= 1 - soft.square().sum()
    elif module is KLDivergenceLoss:
        alpha = soft + (1 - soft) * (evidence + 1)
        mixed = torch.distributions.kl_divergence(Dirichlet(alpha), Dirichlet(torch.ones_like(alpha)))[0]
    assert module()(evidence, soft) == pytest.approx(mixed)


def test_an_opinion_along_any_axis_is_the_dirichlets():
    evidence = torch.rand(2, 3, 4, 5, generator=torch.Generator().manual_seed(0)) * 9
    opinion, dirichlet = edl.Opinion(evidence, dim=1), torch.distributions.Dirichlet(evidence.movedim(1, -1) + 1)
    torch.testing.assert_close(opinion.probability.movedim(1, -1), dirichlet.mean)
    torch.testing.assert_close(opinion.uncertainty, 3 / dirichlet.concentration.sum(-1))
    torch.testing.assert_close(opinion.entropy, torch.distributions.Categorical(dirichlet.mean).entropy())
    torch.testing.assert_close(opinion.belief.sum(1) + opinion.uncertainty, torch.ones(2, 4, 5))
    for without_dim in (evidence, evidence[0]):
        with pytest.raises(edl.UserError, match="Give dim=1"):
            edl.Opinion(without_dim)
    assert edl.Opinion(evidence, dim=-1).uncertainty.shape == (2, 3, 4)
    with pytest.raises(edl.UserError, match="no dim=4"):
        edl.Opinion(evidence, dim=4)


def test_raw_outputs_are_refused_and_on_a_gpu_give_no_u():
    outputs = torch.tensor([[-0.9, -0.7], [2.0, 0.0]])
    with pytest.raises(edl.UserError, match="softplus"):
        edl.Opinion(outputs)
    with pretend("cuda"):
        u = edl.Opinion(outputs.to("cuda")).uncertainty.cpu()
    assert u[0].isnan() and u[1] == 0.5
    assert torch.vmap(lambda row: edl.Opinion(row).uncertainty)(outputs)[1] == 0.5

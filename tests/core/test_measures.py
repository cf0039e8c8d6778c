"""The Dirichlet's other measures, against mpmath and scipy."""

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from edl import Opinion

MEASURES = ("expected_entropy", "mutual_information", "differential_entropy", "dissonance")
EVIDENCE = st.lists(st.just(0.0) | st.floats(-8, 30).map(lambda power: 10**power), min_size=2, max_size=10)


def exact(evidence, prior):
    with mpmath.workdps(120):
        evidence = [mpmath.mpf(each) for each in evidence]
        alpha = [each + prior for each in evidence]
        strength, psi = sum(alpha), mpmath.digamma
        expected = sum(a / strength * (psi(strength + 1) - psi(a + 1)) for a in alpha)
        entropy = -sum(a / strength * mpmath.log(a / strength) for a in alpha)
        log_beta = sum(map(mpmath.loggamma, alpha)) - mpmath.loggamma(strength)
        spread = log_beta + (strength - len(alpha)) * psi(strength) - sum((a - 1) * psi(a) for a in alpha)
        beliefs, dissonance = [each / strength for each in evidence], 0
        for k, own in enumerate(beliefs):
            others = [b for j, b in enumerate(beliefs) if j != k and b]
            if others:
                dissonance += own * sum(b * (1 - abs(b - own) / (b + own)) for b in others) / sum(others)
        return dict(zip(MEASURES, map(float, (expected, entropy - expected, spread, dissonance)), strict=True))


@given(EVIDENCE, st.sampled_from([1.0, 0.1]), st.sampled_from([torch.float32, torch.float64]))
def test_each_is_accurate_from_no_evidence_to_very_large_evidence(values, prior, dtype):
    evidence = torch.tensor(values, dtype=dtype, requires_grad=True)
    tolerance = 1e-6 if dtype == torch.float32 else 1e-11
    for name, expected in exact(evidence.tolist(), prior).items():
        value = getattr(Opinion(evidence, prior), name)
        floor = 1e-12 if name == "differential_entropy" else 1e-37  # only that one crosses zero
        assert value.dtype == dtype and value.item() == pytest.approx(expected, rel=tolerance, abs=floor), name
        assert torch.autograd.grad(value, evidence)[0].isfinite().all(), name


def test_they_mean_what_their_names_say():
    alpha = np.array([1.0, 3.5, 12.0])
    opinion = Opinion(torch.tensor(alpha - 1))
    samples = stats.dirichlet(alpha).rvs(100_000, random_state=0)
    assert float(opinion.differential_entropy) == pytest.approx(stats.dirichlet(alpha).entropy())
    assert float(opinion.expected_entropy) == pytest.approx(stats.entropy(samples, axis=1).mean(), rel=0.003)
    assert float(opinion.expected_entropy + opinion.mutual_information) == pytest.approx(stats.entropy(alpha))
    assert Opinion(torch.tensor([[0, 0], [98, 0], [49, 49]])).dissonance.tolist() == pytest.approx([0, 0, 0.98])


@pytest.mark.parametrize("name", MEASURES)
def test_gradients_and_the_class_axis(name):
    evidence = (3 * torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)).exp()
    last = getattr(Opinion(evidence.movedim(1, -1), dim=-1), name)
    assert last.shape == (2, 3) and getattr(Opinion(evidence, dim=1), name).equal(last)
    assert torch.autograd.gradcheck(lambda e: getattr(Opinion(e, dim=1), name), evidence.requires_grad_())

"""Risk control and conformal limits, by simulation on known populations."""

import numpy as np
import pytest
from scipy.stats import binom

from edl.core.risk_control import conformal_limit, has_drifted, images_needed, lowest_risk, risk_limit
from edl.core.rule import UnknownCount
from edl.models.predictor import DriftWatch

POPULATIONS = {
    "rising": (lambda score: 0.04 * score, lambda limit: 0.02 * limit),
    "a hair too high everywhere": (lambda score: 0.0101 + 0 * score, lambda limit: 0.0101),
    "a cliff": (lambda score: 0.5 * (score > 0.8), lambda limit: 0.5 * max(limit - 0.8, 0) / limit),
}


@pytest.mark.parametrize("name", POPULATIONS)
def test_a_risk_is_broken_no_more_often_than_the_confidence_allows(name):
    (chance, risk_under), rng, limits = POPULATIONS[name], np.random.default_rng(0), []
    for _ in range(600):
        scores = rng.random(3000)
        limits.append(risk_limit(scores, rng.random(3000) < chance(scores), 0.01, 0.9))
    broken = sum(risk_under(min(limit, 1)) > 0.01 for limit in limits if limit)
    assert broken <= binom.ppf(0.99, 600, 0.1)
    if name == "a cliff":  # nor is it kept by answering little
        assert min(limits) > 0.79 and broken > 15


def test_the_fewest_images_and_the_lowest_risk_are_the_textbooks():
    assert (images_needed(0.01, 0.95), images_needed(0.001, 0.95)) == (299, 2995)
    for count, limit in ((298, None), (299, np.inf)):
        assert risk_limit(np.arange(count) / count, np.zeros(count, bool), 0.01, 0.95) == limit
    assert lowest_risk(np.arange(299) / 299, np.zeros(299, bool), 0.95) == 0.01


def test_tied_scores_are_answered_together_or_not_at_all():
    assert risk_limit(np.zeros(1000), np.arange(1000) >= 900, 0.01, 0.95) is None


def test_a_conformal_limit_covers_its_share():
    rng = np.random.default_rng(0)
    assert np.mean([conformal_limit(rng.random(19), 0.9) for _ in range(4000)]) == pytest.approx(0.9, abs=0.004)
    assert conformal_limit(rng.random(8), 0.9) is None


def test_drift_is_told_from_chance():
    rng = np.random.default_rng(0)
    draws = [(rng.binomial(count, 0.04), count, rng.binomial(500, 0.04), 500) for count in (3, 30, 3000) * 300]
    assert not any(has_drifted(*draw) for draw in draws)
    assert has_drifted(20, 100, 20, 500) and not has_drifted(2, 2, 20, 500)


@pytest.mark.parametrize("batch", [20, 8060])
def test_drift_is_seen_however_many_usual_images_came_before(batch, capsys):
    rng = np.random.default_rng(0)
    for shifted_share, is_seen in [(0.03, False), (0.5, True)]:
        unknown, watch = (
            [*(rng.random(8000) < 0.03), *(rng.random(60) < shifted_share)],
            DriftWatch(UnknownCount(30, 1000)),
        )
        for start in range(0, len(unknown), batch):
            watch.record([bool(each) for each in unknown[start : start + batch]])
            watch.check()
        assert capsys.readouterr().err.count("The data has changed") == is_seen

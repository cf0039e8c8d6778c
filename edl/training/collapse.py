"""Evidence collapse, in which a network gives no evidence to anything: its likely cause, and the cure."""

import math

from edl.core.schedules import interpolate
from edl.runs.options import Options, RunOptions

COLLAPSED_SHARE = 0.25  # evidence has collapsed when more than this share of images gets none
COLLAPSE_CURE = (
    "Try outputs_to_evidence=exp loss_func=max_likelihood_loss kl_div_coef_schedule=0, "
    "which is --config many_classes, or a lower optimizer.learning_rate."
)
# A ramp is too quick if the KL weight is already strong within the first steps. The paper's takes 110 to reach 0.2.
STRONG_WEIGHT = 0.2
FIRST_STEPS = 100
PAPER_RAMP_STEPS = 550


def quick_ramp(options: RunOptions, total_steps: int) -> str:
    """Describe the KL weight's ramp and the cure if it is too quick for a run of this length. Otherwise return ""."""
    if not isinstance(options, Options):
        return ""
    knots = options.kl_div_coef_schedule
    early_steps = range(1, min(FIRST_STEPS, total_steps) + 1)
    if max(interpolate(knots, step / total_steps) for step in early_steps) < STRONG_WEIGHT:
        return ""
    fraction, peak = max(knots, key=lambda knot: knot[1])
    ramp_steps = math.ceil(fraction * total_steps) if knots[0][1] < peak else 0
    when = f"reaches {peak:g} after only {ramp_steps:,} of {total_steps:,} steps"
    cure = 'Slow it with "kl_div_coef_schedule=[[0,0],[1,0.02]]"'
    if 0 < ramp_steps < PAPER_RAMP_STEPS:
        cure += f", or match the paper's with epochs={math.ceil(options.epochs * PAPER_RAMP_STEPS / ramp_steps)}"
    return (
        f"The likely cause is the KL ramp: its weight {when if ramp_steps else f'is {peak:g} from the first step'}, "
        f"so evidence is punished before the network has learnt. "
        f"The paper's ramp takes {PAPER_RAMP_STEPS} steps. {cure}."
    )

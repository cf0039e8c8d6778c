"""The estimator's fitted state, and its conversion to arrays, numbers and text, so that a pickle names no edl class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from edl.apps.features.network import RowNetwork
from edl.core.evidence import EVIDENCE_FUNCTIONS, EvidenceFunction
from edl.core.rule import Rule
from edl.data.formats.streams import Array
from edl.data.preprocessing.resize import Preprocessing
from edl.migrations import Facts
from edl.models.classifier import Member
from edl.models.facts import rule_facts, take_rule
from edl.models.spec import ModelSpec
from edl.runs.parts import is_user_part

TAIL_START = 1.5  # in standard deviations; beyond it, a value is compressed logarithmically


def standardised(values: Array, mean: Array, scale: Array) -> Tensor:
    """Standardise each feature and compress its tails, so that one extreme value counts for less than many."""
    return TAIL_START * (torch.from_numpy((values - mean) / scale).nan_to_num() / TAIL_START).asinh()


def member_of(network: RowNetwork, density: str, to_evidence: EvidenceFunction) -> Member[RowNetwork]:
    """Join a trained network with a density that is still to be fitted, in float64."""
    class_names = [str(number) for number in range(network.head.out_features)]
    member = Member(ModelSpec("", "exp", 1, [], [], class_names, Preprocessing(()), density=density), network)
    member.to_evidence = to_evidence
    return member.double().eval().requires_grad_(False)


@dataclass
class FittedModel:
    member: Member[RowNetwork]
    hidden_sizes: Sequence[int]
    density: str
    mean: Array  # of each feature
    scale: Array  # the standard deviation of each feature
    rule: Rule
    held_out_uncertainty: Array  # sorted
    lenient_threshold: float  # the threshold on u that is used under a risk guarantee
    seen_rows: Array  # checksums of the rows that it was fitted on

    def as_plain(self) -> Facts:
        """Return the state as arrays, numbers and text, for pickling."""
        plain = dict(vars(self))
        member = plain.pop("member")
        plain["tensors"] = {name: tensor.numpy() for name, tensor in member.state_dict().items()}
        plain["outputs_to_evidence"] = _name_or_function(member.to_evidence)
        plain["rule"] = rule_facts(self.rule)
        return plain

    @classmethod
    def from_plain(cls, plain: Facts) -> Self:
        plain = dict(plain)
        tensors = {name: torch.from_numpy(np.array(values)) for name, values in plain.pop("tensors").items()}
        to_evidence = plain.pop("outputs_to_evidence")
        if isinstance(to_evidence, str):
            to_evidence = EVIDENCE_FUNCTIONS[to_evidence]
        n_classes = len(tensors["network.head.bias"])
        network = RowNetwork(len(plain["mean"]), plain["hidden_sizes"], n_classes, torch.Generator())
        member = member_of(network, plain["density"], to_evidence)
        member.load_state_dict(tensors)
        return cls(member=member, rule=take_rule(dict(plain.pop("rule"))), **plain)


def _name_or_function(to_evidence: EvidenceFunction) -> str | EvidenceFunction:
    """Return the name of a built-in evidence function. The user's own is pickled as any function is."""
    for name, function in EVIDENCE_FUNCTIONS.items():
        if function is to_evidence and not is_user_part("outputs_to_evidence", name):
            return name
    return to_evidence

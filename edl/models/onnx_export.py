"""Exporting a whole classifier, with its decision rule, as one ONNX file."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from edl.core.rule import ASSUMPTION
from edl.data.images import to_unit
from edl.errors import missing_extra
from edl.migrations import VERSIONS, Facts
from edl.models.classifier import Classifier
from edl.models.facts import facts_of
from edl.models.pretrained.backbones import Backbone

OUTPUTS = ["label", "unknown", "uncertainty", "probabilities", "evidence"]


class _ClassifierGraph(nn.Module):
    def __init__(self, classifier: Classifier, outputs: list[str]) -> None:
        super().__init__()
        self.classifier, self.outputs = classifier, outputs

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        # float32 throughout, since many runtimes have no float64.
        prediction = self.classifier(to_unit(images), in_float64=False)
        return tuple(getattr(prediction, name) for name in self.outputs)


def classifier_as_onnx(classifier: Classifier) -> bytes:
    """Return the content of an ONNX file that takes uint8 images and gives the classifier's answers."""
    for layers in classifier.pretrained_layers():
        assert isinstance(layers, Backbone)
        layers.build()
    outputs = OUTPUTS if classifier.rule.candidate_limit is None else [*OUTPUTS, "candidates"]
    examples = {"images": torch.zeros(3, *classifier.spec.image_shape, dtype=torch.uint8)}
    facts = facts_of(classifier)
    facts["network"] = Path(classifier.spec.network).name  # a backbone's name may be a local path
    facts["valid_uncertainty"] = classifier.validation_uncertainties()
    return as_onnx(_ClassifierGraph(classifier, outputs), examples, {"images": {0: "N"}}, outputs, facts)


def as_onnx(
    graph: nn.Module, examples: dict[str, Tensor], free_axes: dict[str, Any], outputs: list[str], facts: Facts
) -> bytes:
    """Export a module, with `facts` as its metadata. `examples` and `free_axes` are keyed by input name."""
    if not all(importlib.util.find_spec(name) for name in ("onnx", "onnxscript")):
        raise missing_extra("Export", "onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=outputs,
            dynamic_shapes=free_axes,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    for name, value in (facts | {"format_version": VERSIONS["export"], "assumption": ASSUMPTION}).items():
        model.metadata_props.add(key=name, value=json.dumps(value))
    return bytes(model.SerializeToString())

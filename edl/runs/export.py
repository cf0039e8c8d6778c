"""The whole predictor as one ONNX file."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from edl.applications import application_named
from edl.core.rule import ASSUMPTION
from edl.data.images import to_unit
from edl.errors import missing_extra
from edl.models.classifier import Classifier
from edl.runs.exported import EXPORT_VERSION
from edl.runs.facts import facts_of

OUTPUTS = ["label", "unknown", "uncertainty", "probabilities", "evidence"]


class Graph(nn.Module):
    """What is exported. This one is a classifier's, and an application may have its own."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier
        self.outputs = OUTPUTS if classifier.rule.candidate_limit is None else [*OUTPUTS, "candidates"]
        # By each input's name: an example, and the axes whose lengths are free.
        self.examples = {"images": torch.zeros(3, *classifier.spec.image_shape, dtype=torch.uint8)}
        self.free_axes: dict[str, dict[int, Any]] = {"images": {0: "N"}}

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        # float32 throughout, since many runtimes have no float64.
        prediction = self.classifier(to_unit(images), wide=False)
        return tuple(getattr(prediction, name) for name in self.outputs)


def onnx_of(classifier: Classifier) -> bytes:
    """The content of the ONNX file."""
    if not all(importlib.util.find_spec(name) for name in ("onnx", "onnxscript")):
        raise missing_extra("Export", "onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    graph = application_named(classifier.form.name).graph(classifier)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.eval(),
            tuple(graph.examples.values()),
            input_names=list(graph.examples),
            output_names=graph.outputs,
            dynamic_shapes=graph.free_axes,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    facts = facts_of(classifier) | {"format_version": EXPORT_VERSION, "assumption": ASSUMPTION}
    facts["network"] = Path(classifier.spec.network).name  # a backbone's may be a folder of this machine
    facts["valid_uncertainty"] = classifier.usual_uncertainties()
    for name, value in facts.items():
        model.metadata_props.add(key=name, value=json.dumps(value))
    return bytes(model.SerializeToString())

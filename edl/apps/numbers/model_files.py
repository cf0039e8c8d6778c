"""Save and load a number reader's model file, and export a reader to ONNX."""

import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edl.apps.numbers.alphabet import alphabet_of
from edl.apps.numbers.combination import Discounts
from edl.apps.numbers.detection import COARSEST_STRIDE
from edl.apps.numbers.networks import ReaderNetwork, ReaderShape
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.options import HUB_NAME, MODEL_NAME
from edl.apps.numbers.pretrained import PretrainedRecognizer
from edl.apps.numbers.recognizer_head import RecognizerHead
from edl.apps.numbers.regions import COLUMN_WIDTH, LINE_ROWS
from edl.apps.numbers.rule import ReaderRule
from edl.apps.numbers.second_opinion import SecondOpinion
from edl.errors import UserError
from edl.migrations import Facts
from edl.models.onnx_export import as_onnx
from edl.runs.model_files import MALFORMED_FILE_ERRORS, ModelFile, device_named, read_model_file
from edl.runs.tensor_files import write_tensors

HEAD_PREFIX = "recognizer_head."


class RecordedRecognizer(NamedTuple):
    name: str
    checksum: str
    discounts: list[float]


def save_reader(reader: NumberReader, path: Path) -> None:
    tensors = network_of(reader).state_dict() | {"valid_uncertainty": torch.tensor(reader.valid_uncertainty)}
    facts, second = _facts_of(reader), reader.second_opinion
    if second:
        recognizer = second.recognizer
        facts["recognizer"] = RecordedRecognizer(
            recognizer.name, recognizer.checksum, second.discounts.values()
        )._asdict()
        if second.head:
            tensors |= second.head.state_dict(prefix=HEAD_PREFIX)
    write_tensors(path, "model", tensors, facts)


def open_reader(run: str | os.PathLike[str], device: str = "cpu", recognizer: str = "") -> NumberReader:
    return reader_in(read_model_file(run), device_named(device), recognizer)


def reader_in(file: ModelFile, device: torch.device, recognizer: str = "") -> NumberReader:
    """Build the reader that a model file holds, with the pretrained recognizer that it records or that is named."""
    head = {name: file.tensors.pop(name) for name in list(file.tensors) if name.startswith(HEAD_PREFIX)}
    try:
        recorded = RecordedRecognizer(**file.facts["recognizer"]) if "recognizer" in file.facts else None
        shape = ReaderShape.of_weights(file.tensors, alphabet_of(file.facts["class_names"]))
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            network = ReaderNetwork(shape)
        valid_uncertainty = file.tensors.pop("valid_uncertainty").tolist()
        network.load_state_dict(file.tensors)
        rule, coverage = ReaderRule.of_facts(file.facts), file.facts["coverage"]
    except MALFORMED_FILE_ERRORS as error:
        raise file.unusable(error) from None
    reader = NumberReader(network.to(device).eval(), rule, valid_uncertainty, coverage)
    if recorded:
        reader.second_opinion = _second_opinion_as_recorded(file.path, recorded, recognizer, head)
    elif recognizer:
        reader.second_opinion = SecondOpinion(PretrainedRecognizer(recognizer))
    return reader


def _second_opinion_as_recorded(
    path: Path, recorded: RecordedRecognizer, given: str, head_weights: dict[str, Tensor]
) -> SecondOpinion:
    """Open the recognizer that a run was calibrated or fine-tuned with, or refuse another."""
    made_with = f"{path.parent} was calibrated or fine-tuned with the recognizer {recorded.name}"
    if not given and recorded.name != HUB_NAME and not Path(recorded.name).exists():
        raise UserError(f"{made_with}, which is no longer there. Give its new place with --recognizer.")
    recognizer = PretrainedRecognizer(given or recorded.name, may_download=bool(given))
    if recognizer.checksum != recorded.checksum:
        raise UserError(
            f"{made_with}, and holds only for that one. {recognizer.name} is another, or has changed. Give the same "
            "recognizer, or start again from a run that was made without one."
        )
    head = None
    if head_weights:
        with torch.random.fork_rng(devices=[]):
            head = RecognizerHead(recognizer.symbols)
        head.load_state_dict({name.removeprefix(HEAD_PREFIX): value for name, value in head_weights.items()})
    return SecondOpinion(recognizer, Discounts.of(recorded.discounts), head)


def network_of(reader: NumberReader) -> ReaderNetwork:
    """Return a reader's torch module. An exported reader has none."""
    assert isinstance(reader.networks, ReaderNetwork)
    return reader.networks


class _BothNetworks(nn.Module):
    """The two networks side by side: neither output depends on the other's input."""

    def __init__(self, network: ReaderNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, picture: Tensor, line: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.detector_map(picture), self.network.column_opinions(line)


def reader_as_onnx(reader: NumberReader) -> bytes:
    examples = {
        "picture": torch.zeros(4 * COARSEST_STRIDE, 6 * COARSEST_STRIDE, dtype=torch.uint8),
        "line": torch.zeros(LINE_ROWS, 80),
    }
    rows, columns, length = (torch.export.Dim(name) for name in ("rows", "columns", "length"))
    free_axes = {
        "picture": {0: COARSEST_STRIDE * rows, 1: COARSEST_STRIDE * columns},
        "line": {1: COLUMN_WIDTH * length},
    }
    facts = _facts_of(reader) | {"valid_uncertainty": reader.valid_uncertainty}
    return as_onnx(_BothNetworks(network_of(reader)), examples, free_axes, ["places", "columns"], facts)


def _facts_of(reader: NumberReader) -> Facts:
    return {
        "network": MODEL_NAME,
        "class_names": reader.class_names,
        "coverage": reader.coverage,
    } | reader.rule.as_facts()

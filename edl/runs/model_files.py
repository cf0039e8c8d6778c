"""Saving and loading a classifier as one file, which holds all that prediction needs."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from edl.console import command_line
from edl.data.images import to_unit
from edl.errors import DamagedError, UserError
from edl.hardware import choose_device
from edl.migrations import Facts
from edl.models.classifier import Classifier
from edl.models.facts import facts_of, take_rule, take_spec
from edl.models.networks import NETWORKS, Layers, Network
from edl.models.pretrained.backbones import BackboneSource
from edl.models.spec import ModelSpec
from edl.runs.folder import RunFolder
from edl.runs.options import RunOptions
from edl.runs.parts import how_to_register, is_user_part, registry
from edl.runs.tensor_files import read_tensors, write_tensors

MALFORMED_FILE_ERRORS = (KeyError, TypeError, ValueError, IndexError, RuntimeError)  # what a malformed file can raise


class ModelFile(NamedTuple):
    """The content of a model file, before a model is built from it."""

    path: Path
    tensors: dict[str, Tensor]
    facts: Facts

    def unusable(self, error: Exception) -> UserError:
        """Return the error to raise when no model could be built from the file."""
        if isinstance(error, UserError):
            return error
        reason = str(error).splitlines()[0]
        return UserError(f"{self.path} is damaged, or uses parts that this release lacks ({reason}). Upgrade edl.")


def read_model_file(run: str | os.PathLike[str]) -> ModelFile:
    """Read the model of a run's folder, or a model file on its own."""
    folder = RunFolder.named(run)
    if folder.path.is_file():
        return ModelFile(folder.path, *read_tensors(folder.path, "model"))
    resume = command_line("edl", "train", "--resume", run)
    try:
        if folder.model.exists():
            return ModelFile(folder.model, *read_tensors(folder.model, "model"))
        if not RunFolder.existing(run).is_finished:
            raise UserError(f"{run} has no model yet. Finish the run with: {resume}")
        fault = f"{folder.model} is missing."
    except DamagedError as error:
        fault = error.fault
    cure = f"Rebuild it from the checkpoint with: {resume}" if folder.checkpoint.exists() else ""
    raise DamagedError(fault, cure)


def device_named(name: str) -> torch.device:
    """Validate a `--device` value as the `device` option is validated, and return the torch device."""
    return choose_device(RunOptions().changed({"device": name}).device)


def open_classifier(run: str | os.PathLike[str], device: str = "cpu") -> Classifier:
    chosen = device_named(device)
    return classifier_in(read_model_file(run)).to(chosen)


def save_model(classifier: Classifier, path: Path) -> None:
    facts = facts_of(classifier)
    if any(is_user_part(*part) for part in _part_names(classifier.spec).items()):
        facts["signature"] = _signature(classifier).tolist()
    tensors = classifier.state_dict() | {"valid_uncertainty": classifier.valid_uncertainty}
    for number, layers in enumerate(classifier.pretrained_layers()):  # stored under their published names
        facts["backbone"] = layers.description
        tensors = {name: value for name, value in tensors.items() if ".network.features." not in name}
        tensors |= {f"backbone.{number}.{name}": value for name, value in layers.weights().items()}
    write_tensors(path, "model", tensors, facts)


def classifier_in(file: ModelFile) -> Classifier:
    """Build the classifier that a model file describes, or refuse the file."""
    try:
        return _build_classifier(*file)
    except MALFORMED_FILE_ERRORS as error:
        raise file.unusable(error) from None


def take_backbone(tensors: dict[str, Tensor], member: int) -> dict[str, Tensor]:
    """Remove one ensemble member's backbone weights from `tensors`, and return them."""
    prefix = f"backbone.{member}."
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}


def _build_classifier(path: Path, tensors: dict[str, Tensor], facts: Facts) -> Classifier:
    spec, rule = take_spec(facts), take_rule(facts)
    coverage = float(facts.pop("coverage"))
    signature, backbone = facts.pop("signature", None), facts.pop("backbone", None)
    if facts:
        raise ValueError(f"it has {min(facts)}")
    for kind, name in _part_names(spec).items():
        if name not in registry(kind) and not (kind == "model" and backbone):
            raise UserError(f"{path} needs the {kind} {name!r}, which is not registered. {how_to_register(kind)}")
    # Sizes come from the file, so check them against its tensors before allocating anything.
    if spec.mc_samples > len(tensors[f"members.{spec.members - 1}.masks"]):
        raise ValueError("its sizes are out of range")

    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        networks = []
        for member in range(spec.members):
            layers: Layers
            if backbone:
                layers = BackboneSource(spec.network, backbone, take_backbone(tensors, member))
            else:
                layers = NETWORKS[spec.network]
            networks.append(Network(layers, spec))
        classifier = Classifier(spec, networks)
    classifier.rule, classifier.coverage = rule, coverage
    classifier.valid_uncertainty = tensors.pop("valid_uncertainty")
    if signature is None:
        classifier.load_state_dict(tensors)
        return classifier.eval()
    try:
        classifier.load_state_dict(tensors)
        torch.testing.assert_close(_signature(classifier), torch.tensor(signature), rtol=0.02, atol=0.02)
    except (RuntimeError, AssertionError):
        user_parts = [f"the {kind} {name}" for kind, name in _part_names(spec).items() if is_user_part(kind, name)]
        raise UserError(
            f"{path} does not fit {' or '.join(user_parts)} as it is now. Give the code that it was trained with."
        ) from None
    return classifier.eval()


def _part_names(spec: ModelSpec) -> dict[str, str]:
    return {"model": spec.network, "outputs_to_evidence": spec.evidence_function}


@torch.no_grad()
def _signature(classifier: Classifier) -> Tensor:
    """Return the outputs of the network and the evidence function for fixed inputs.

    They detect an edit to the user's code that still fits the saved weights but changes the predictions.
    """
    member, shape = classifier.eval().member, classifier.preprocessing.shape
    image = (torch.arange(math.prod(shape), device=classifier.device) * 37 % 256).view(1, *shape)
    outputs = member.network(to_unit(image))[0]
    evidence = member.to_evidence(torch.linspace(-4, 4, 3 * len(outputs), device=classifier.device).view(3, -1))
    return torch.cat([outputs / outputs.abs().max().clamp_min(1), evidence.flatten()]).float().cpu()

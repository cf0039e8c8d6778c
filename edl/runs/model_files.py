"""Saving and loading a classifier as one file, which holds all that prediction needs."""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edl.console import command_line
from edl.data.images import to_unit
from edl.errors import DamagedError, UserError
from edl.hardware import choose_device
from edl.migrations import Facts
from edl.models.cifar_layers import CIFAR_NETWORKS
from edl.models.classifier import Classifier
from edl.models.facts import facts_of, take_rule, take_spec
from edl.models.layers import Shape
from edl.models.networks import NETWORKS, Layers, Network
from edl.models.pretrained.backbones import BackboneSource
from edl.models.spec import ModelSpec
from edl.runs.folder import RunFolder
from edl.runs.options import RunOptions
from edl.runs.parts import how_to_register, is_user_part, registry, user_parts
from edl.runs.tensor_files import read_tensors, write_tensors
from edl.user_code import with_arguments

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
    if classifier.spec.has_own_network or any(is_user_part(*part) for part in _part_names(classifier.spec).items()):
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
    # Sizes come from the file, so check them against its tensors before allocating anything.
    if spec.mc_samples > len(tensors[f"members.{spec.members - 1}.masks"]):
        raise ValueError("its sizes are out of range")
    valid_uncertainty = tensors.pop("valid_uncertainty")

    if spec.is_wrapped:
        classifier = _with_wrapped_network(path, spec, tensors, signature)
    elif backbone:
        sources = [BackboneSource(spec.network, backbone, take_backbone(tensors, each)) for each in range(spec.members)]
        classifier = _with_weights(path, spec, sources, tensors, signature)
    else:
        classifier = _with_weights(path, spec, [_layers_of(path, spec)] * spec.members, tensors, signature)
    classifier.rule, classifier.coverage, classifier.valid_uncertainty = rule, coverage, valid_uncertainty
    return classifier.eval()


def _layers_of(path: Path, spec: ModelSpec) -> Layers:
    """Return the function that builds a model's layers. The user's network may have the name of a built-in one."""
    if spec.network in CIFAR_NETWORKS and not spec.has_own_network:
        return CIFAR_NETWORKS[spec.network]
    if spec.network not in (user_parts("model") if spec.has_own_network else NETWORKS):
        raise _not_registered(path, "model", spec.network)
    return with_arguments(NETWORKS[spec.network], "model", spec.arguments)


def _not_registered(path: Path, kind: str, name: str) -> UserError:
    return UserError(f"{path} needs the {kind} {name!r}, which is not registered. {how_to_register(kind)}")


def _with_weights(
    path: Path, spec: ModelSpec, layers: Sequence[Layers], tensors: dict[str, Tensor], signature: list[float] | None
) -> Classifier:
    """Build a classifier from each member's layers, and load its weights. Refuse a user's part that has changed."""
    if spec.evidence_function not in registry("outputs_to_evidence"):
        raise _not_registered(path, "outputs_to_evidence", spec.evidence_function)
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        classifier = Classifier(spec, [Network(each, spec) for each in layers])
    if signature is None:
        classifier.load_state_dict(tensors)
        return classifier
    try:
        classifier.load_state_dict(tensors)
        torch.testing.assert_close(_signature(classifier), torch.tensor(signature), rtol=0.02, atol=0.02)
    except (RuntimeError, AssertionError, TypeError):
        changed = [f"the {kind} {name}" for kind, name in _part_names(spec).items() if is_user_part(kind, name)]
        raise UserError(
            f"{path} does not fit {' or '.join(changed)} as it is now. Give the code that it was trained with."
        ) from None
    return classifier


def _with_wrapped_network(
    path: Path, spec: ModelSpec, tensors: dict[str, Tensor], signature: list[float]
) -> Classifier:
    """Build a wrapped network from whichever registered model fits its weights and gives its recorded outputs."""
    names = sorted(user_parts("model"), key=lambda name: name != spec.network)
    for name in names:
        with suppress(UserError):
            return _with_weights(path, spec, [partial(_built, NETWORKS[name])] * spec.members, tensors, signature)
    tried = f", and {' or '.join(names)} does not fit it" if names else ""
    raise UserError(
        f"{path} holds the weights of your {spec.network.rpartition('_')[0]}, but not its code{tried}. Give --code "
        'with a file in which a function under @edl.register("model") takes the shape and returns that network.'
    )


def _built(part: Callable[..., nn.Module], shape: Shape) -> nn.Module:
    """Build a whole network. Unlike feature layers, it may be a class or function that needs no argument."""
    try:
        inspect.signature(part).bind()
    except TypeError:
        return part(shape)
    return part()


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

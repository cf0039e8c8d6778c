"""A classifier as one file, with all that prediction needs."""

import math
from pathlib import Path

import torch
from torch import Tensor

from edl.applications import application_named
from edl.data.images import to_unit
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.models.spec import ModelSpec
from edl.options import READER
from edl.parts import how_to_register, is_users, registry
from edl.runs.facts import Facts, facts_of, take_rule, take_spec
from edl.runs.tensor_files import read_tensors, write_tensors


def save_model(classifier: Classifier, path: Path) -> None:
    facts = facts_of(classifier)
    if any(is_users(*part) for part in _parts(classifier.spec).items()):
        facts["signature"] = _signature(classifier).tolist()
    tensors = classifier.state_dict() | {"valid_uncertainty": classifier.valid_uncertainty}
    for number, layers in enumerate(classifier.pretrained_layers()):  # kept as their makers publish them
        facts["backbone"] = layers.description
        tensors = {name: value for name, value in tensors.items() if ".network.features." not in name}
        tensors |= {f"backbone.{number}.{name}": value for name, value in layers.weights().items()}
    write_tensors(path, "model", tensors, facts)


def load_model(path: Path) -> Classifier:
    tensors, facts = read_tensors(path, "model")
    try:
        return _built(path, tensors, facts)
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"{path} is damaged, or uses parts that this release lacks ({reason}). Upgrade edl.") from None


def take_backbone(tensors: dict[str, Tensor], member: int) -> dict[str, Tensor]:
    prefix = f"backbone.{member}."
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}


def _built(path: Path, tensors: dict[str, Tensor], facts: Facts) -> Classifier:
    spec, rule = take_spec(facts), take_rule(facts)
    coverage = float(facts.pop("coverage"))
    signature, backbone = facts.pop("signature", None), facts.pop("backbone", None)
    if facts:
        raise ValueError(f"it has {min(facts)}")
    for kind, name in _parts(spec).items():
        if name not in registry(kind) and not (kind == "model" and (backbone or name == READER)):
            raise UserError(f"{path} needs the {kind} {name!r}, which is not registered. {how_to_register(kind)}")
    # Sizes come from the file, so they are held against it before anything is allocated.
    if spec.mc_samples > len(tensors[f"members.{spec.members - 1}.masks"]):
        raise ValueError("its sizes are out of range")

    application = application_named(spec.form.name)
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        networks = [application.network(spec, backbone, take_backbone(tensors, each)) for each in range(spec.members)]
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
        own = " or ".join(f"the {kind} {name}" for kind, name in _parts(spec).items() if is_users(kind, name))
        raise UserError(f"{path} does not fit {own} as it is now. Give the code that it was trained with.") from None
    return classifier.eval()


def _parts(spec: ModelSpec) -> dict[str, str]:
    return {"model": spec.network, "outputs_to_evidence": spec.evidence_function}


@torch.no_grad()
def _signature(classifier: Classifier) -> Tensor:
    """What the user's code makes of fixed inputs. Edited code could fit the weights, and answer wrongly."""
    member, shape = classifier.eval().member, classifier.form.shape
    image = (torch.arange(math.prod(shape), device=classifier.device) * 37 % 256).view(1, *shape)
    outputs = member.network(to_unit(image))[0]
    evidence = member.to_evidence(torch.linspace(-4, 4, 3 * len(outputs), device=classifier.device).view(3, -1))
    return torch.cat([outputs / outputs.abs().max().clamp_min(1), evidence.flatten()]).float().cpu()

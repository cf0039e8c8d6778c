"""Models and checkpoints as safetensors files: tensors, and JSON in the metadata. Nothing is pickled."""

import hashlib
import json
import math
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from edl.apps.photos.backbones import Backbone, Pretrained
from edl.apps.photos.hub import Published
from edl.core.rule import Rule
from edl.data.imageset import to_unit
from edl.errors import DamagedError, UserError
from edl.files import check_version, write_atomically
from edl.models.classifier import Classifier
from edl.models.networks import Network
from edl.models.spec import ModelSpec
from edl.parts import how_to_register, is_users, registry

FORMAT_VERSION = 2  # adds the checksum, and a model's white, doubt limits, promises and backbone


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    metadata = {name: json.dumps(value) for name, value in facts.items()}
    metadata |= {"format": f"edl-{kind}", "format_version": str(FORMAT_VERSION)}
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(plain, metadata | {"checksum": _checksum(plain, facts)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    foreign = UserError(f"{path} is a foreign file, not an edl {kind}. Give a run's folder or its {kind}.safetensors.")
    try:
        with safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            if metadata.pop("format", None) != f"edl-{kind}":
                raise foreign
            version = metadata.pop("format_version", "")
            check_version(path, int(version) if version.isdecimal() else version, FORMAT_VERSION)
            checksum = metadata.pop("checksum", None)
            facts = {name: json.loads(value) for name, value in metadata.items()}
            # Copies, since Windows cannot replace a file that is still mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError):
        with path.open("rb") as raw:  # the JSON header follows its 8-byte length
            if raw.read(9)[8:] not in (b"", b"{") and path.name != f"{kind}.safetensors":
                raise foreign from None
        raise DamagedError(f"{path} is truncated or damaged.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error}. Check the path and its permissions.") from None
    if checksum not in (None, _checksum(tensors, facts)):
        raise DamagedError(f"{path} is damaged: it does not match its checksum.")
    if checksum is None and not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise DamagedError(f"{path} is damaged: some of its numbers are not finite.")
    return tensors, facts


def _checksum(tensors: dict[str, Tensor], facts: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_model(classifier: Classifier, path: Path) -> None:
    facts = asdict(classifier.spec) | asdict(classifier.rule) | {"coverage": classifier.coverage}
    if any(is_users(*part) for part in _parts(classifier.spec).items()):
        facts["signature"] = _signature(classifier).tolist()
    tensors = {name: value for name, value in classifier.state_dict().items() if not _is_backbones(classifier, name)}
    for number, backbone in enumerate(each for each in classifier.modules() if isinstance(each, Backbone)):
        facts["backbone"] = backbone.source.config
        tensors |= {f"backbone.{number}.{name}": value for name, value in backbone.weights().items()}
    write_tensors(path, "model", tensors | {"valid_uncertainty": classifier.valid_uncertainty}, facts)


def stored_backbone(path: Path) -> Published:
    """Without building it."""
    tensors, facts = read_tensors(path, "model")
    spec = ModelSpec(**{field.name: facts[field.name] for field in fields(ModelSpec)})
    return Published(_taken_backbone(spec, facts["backbone"], tensors, 0), spec.form, spec.mean, spec.deviation)


def _is_backbones(classifier: Classifier, name: str) -> bool:
    return classifier.member.network.backbone is not None and ".network.features." in name


def _taken_backbone(spec: ModelSpec, config: dict[str, Any], tensors: dict[str, Tensor], member: int) -> Pretrained:
    prefix = f"backbone.{member}."
    names = [name for name in tensors if name.startswith(prefix)]
    return Pretrained(spec.network, config, {name.removeprefix(prefix): tensors.pop(name) for name in names})


def load_model(path: Path) -> Classifier:
    tensors, facts = read_tensors(path, "model")
    try:
        rule = Rule(**{field.name: facts.pop(field.name) for field in fields(Rule) if field.name in facts})
        coverage = float(facts.pop("coverage"))
        signature, backbone, spec = facts.pop("signature", None), facts.pop("backbone", None), ModelSpec(**facts)
        for kind, name in _parts(spec).items():
            if name not in registry(kind) and not (backbone and kind == "model"):
                raise UserError(f"{path} needs the {kind} {name!r}, which is not registered. {how_to_register(kind)}")
        # Sizes come from the file, so they are held against it before anything is allocated.
        masks = tensors[f"members.{spec.members - 1}.masks"]
        if max(*spec.image_shape, *spec.resized) > (1024 if backbone else 256) or spec.mc_samples > len(masks):
            raise ValueError("its sizes are out of range")
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            backbones = [_taken_backbone(spec, backbone, tensors, each) for each in range(spec.members) if backbone]
            classifier = Classifier(spec, [Network(each, spec) for each in backbones])
        classifier.valid_uncertainty = tensors.pop("valid_uncertainty")
        try:
            classifier.load_state_dict(tensors)
            if signature is not None:
                torch.testing.assert_close(_signature(classifier), torch.tensor(signature), rtol=0.02, atol=0.02)
        except (RuntimeError, AssertionError):
            if signature is None:
                raise
            own = " or ".join(f"the {kind} {name}" for kind, name in _parts(spec).items() if is_users(kind, name))
            raise UserError(
                f"{path} does not fit {own} as it is now. Give the code that it was trained with."
            ) from None
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"{path} is damaged, or uses parts that this release lacks ({reason}). Upgrade edl.") from None
    classifier.rule, classifier.coverage = rule, coverage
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

"""Models and checkpoints as safetensors files: tensors, and JSON in the metadata. Nothing is pickled."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from edl.errors import UserError
from edl.files import check_version, write_atomically
from edl.models.classifier import Classifier, ModelSpec

FORMAT_VERSION = 1


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    metadata = {name: json.dumps(value) for name, value in facts.items()}
    metadata |= {"format": f"edl-{kind}", "format_version": str(FORMAT_VERSION)}
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(plain, metadata))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    foreign = UserError(f"{path} is a foreign file, not an edl {kind}. Give a run's folder or its {kind}.safetensors.")
    try:
        with safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            if metadata.pop("format", None) != f"edl-{kind}":
                raise foreign
            version = metadata.pop("format_version", "")
            check_version(path, int(version) if version.isdecimal() else version, FORMAT_VERSION)
            facts = {name: json.loads(value) for name, value in metadata.items()}
            return {name: file.get_tensor(name) for name in file.keys()}, facts  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError):
        with path.open("rb") as raw:
            if raw.read(9)[8:] not in (b"", b"{"):  # the JSON header follows its 8-byte length
                raise foreign from None
        raise UserError(f"{path} is truncated or damaged. Copy it again from where it was trained.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error}. Check the path and its permissions.") from None


def save_model(classifier: Classifier, path: Path) -> None:
    facts = asdict(classifier.spec) | {"threshold": classifier.threshold, "coverage": classifier.coverage}
    write_tensors(path, "model", classifier.state_dict() | {"valid_uncertainty": classifier.valid_uncertainty}, facts)


def load_model(path: Path) -> Classifier:
    tensors, facts = read_tensors(path, "model")
    try:
        threshold, coverage = float(facts.pop("threshold")), float(facts.pop("coverage"))
        spec = ModelSpec(**facts)
        # Sizes come from the file, so they are held against it before anything is allocated.
        masks = tensors[f"members.{spec.members - 1}.masks"]
        if max(spec.image_shape) > 256 or spec.mc_samples > len(masks):
            raise ValueError("its sizes are out of range")
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            classifier = Classifier(spec)
        classifier.valid_uncertainty = tensors.pop("valid_uncertainty")
        classifier.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, IndexError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"{path} is damaged, or uses parts that this release lacks ({reason}). Upgrade edl.") from None
    classifier.threshold, classifier.coverage = threshold, coverage
    return classifier.eval()

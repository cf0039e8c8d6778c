"""Models and checkpoints as safetensors files: tensors, and JSON in the metadata. Nothing is pickled."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from edl.errors import DamagedError, UserError
from edl.files import write_atomically
from edl.migrations import VERSIONS, check_version, upgrade_model


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    metadata = {name: json.dumps(value) for name, value in facts.items()}
    metadata |= {"format": f"edl-{kind}", "format_version": str(VERSIONS[kind])}
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(plain, metadata | {"checksum": _checksum(plain, facts)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a file's tensors and JSON facts, after checking its kind, version and checksum."""
    foreign = UserError(f"{path} is a foreign file, not an edl {kind}. Give a run's folder or its {kind}.safetensors.")
    try:
        with safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            if metadata.pop("format", None) != f"edl-{kind}":
                raise foreign
            version = check_version(kind, path, metadata.pop("format_version", ""))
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
    if kind == "model":
        return upgrade_model(version, tensors, facts)
    return tensors, facts


def _checksum(tensors: dict[str, Tensor], facts: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()

"""A backbone from the Hugging Face hub or a folder, with the form that its pictures take."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from PIL import Image

from edl.apps.photos.backbones import Published, library
from edl.apps.photos.form import PhotoForm
from edl.console import say
from edl.errors import UserError
from edl.models.networks import PretrainedModel
from edl.parts import explain_failure

CURE = "Choose a model of images for timm or transformers, such as facebook/dinov2-small."


class UnreachableError(UserError):
    """The hub did not answer, and its cache lacks the file."""


def fetch_backbone(name: str) -> PretrainedModel:
    """Reads JSON and safetensors only."""
    library("huggingface_hub")
    with explain_failure(f"Reading {name}", CURE):
        config = json.loads(_file(name, "config.json").read_bytes())
        form, mean, deviation = _by_transformers(name) if "model_type" in config else _by_timm(config)
        weights = safetensors.torch.load(_file(name, "model.safetensors").read_bytes())
        return PretrainedModel(Published(name, config, weights), form, list(mean), list(deviation))


def _file(name: str, file: str) -> Path:
    """The hub's cache comes first, so that a later run gets the same weights without asking the network."""
    hub = library("huggingface_hub")
    cure = f"Pickled weights are never read. {CURE}" if file == "model.safetensors" else CURE
    lacking = UserError(f"{name} has no {file}. {cure}")
    if Path(name).is_dir():
        if not Path(name, file).is_file():
            raise lacking
        return Path(name, file)
    with suppress(OSError, ValueError):
        return Path(hub.hf_hub_download(name, file, local_files_only=True))
    if file == "model.safetensors":
        say(f"Fetching {name}, once")
    hub.logging.set_verbosity_error()
    try:
        return Path(hub.hf_hub_download(name, file))
    except hub.errors.RemoteEntryNotFoundError:
        if file != "config.json":
            raise lacking from None
        failure: BaseException | None = None
    except hub.errors.HFValidationError:
        failure = None
    except Exception as error:  # its HTTP library's own errors come through too
        failure = error.__cause__ if isinstance(error, hub.errors.LocalEntryNotFoundError) else error
        if getattr(getattr(failure, "response", None), "status_code", 500) >= 429:
            raise UnreachableError(
                f"Cannot fetch {name}: the Hugging Face hub does not answer, or HF_HUB_OFFLINE is set. Connect once, "
                "or give model= a folder with its files, or --config a run that has it."
            ) from None
    raise UserError(
        f"model={name} is no folder, and no model that the Hugging Face hub offers. Check its spelling, as in "
        "facebook/dinov2-small; for a private or gated model, set HF_TOKEN."
    )


def _by_transformers(name: str) -> tuple[PhotoForm, list[float], list[float]]:
    folder = _file(name, "preprocessor_config.json").parent
    made = library("transformers").AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    size, share = dict(made.size), getattr(made, "crop_pct", None) or 1
    resized = (size["shortest_edge"],) if size.get("shortest_edge") else (size["height"], size["width"])
    shape = (resized[0], resized[-1])
    if getattr(made, "do_center_crop", False):
        shape = (made.crop_size["height"], made.crop_size["width"])
    elif share < 1:  # ConvNeXt's rule, which ResNets share
        resized = (int(shape[0] / share),) if shape[0] < 384 else shape
    form = PhotoForm((*shape, 3), resized=resized, resampling=int(made.resample))
    return (form, made.image_mean, made.image_std) if made.do_normalize else (form, [0.0] * 3, [1.0] * 3)


def _by_timm(config: dict[str, Any]) -> tuple[PhotoForm, list[float], list[float]]:
    made = library("timm").data.resolve_data_config(pretrained_cfg=config.get("pretrained_cfg", config))
    shape = tuple(made["input_size"][1:])
    resized = tuple(math.floor(side / made["crop_pct"]) for side in shape)
    keeps_aspect = made["crop_mode"] != "squash" and shape[0] == shape[1]
    resampling = int(Image.Resampling[made["interpolation"].upper()])
    form = PhotoForm((*shape, 3), resized=resized[:1] if keeps_aspect else resized, resampling=resampling)
    return form, made["mean"], made["std"]

"""A backbone from the Hugging Face hub or a folder, with the form that its images take."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from PIL import Image

from edl.console import say
from edl.data.preprocessing.photos import PhotoPreprocessing
from edl.errors import UserError
from edl.models.networks import PretrainedModel
from edl.models.pretrained.backbones import BackboneSource, library
from edl.models.pretrained.feature_cache import remembered
from edl.user_code import explain_failure

CURE = "Choose a model of images for timm or transformers, such as facebook/dinov2-small."
WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
PROBE_HEIGHT, PROBE_WAVE = 600, 30  # pixels, and pixels a radian
MOST_DIFFERENCE = 0.02  # of white, on average: a crop may be rounded another way
Recipe = tuple[tuple[int, ...], tuple[int, ...], int, list[float], list[float]]  # a form's fields, mean and deviation


class UnreachableError(UserError):
    """The hub did not answer, and its cache lacks the file."""


def fetch_backbone(name: str) -> PretrainedModel:
    """Reads JSON and safetensors only."""
    library("huggingface_hub")
    with explain_failure(f"Reading {name}", CURE):
        config = json.loads(_file(name, "config.json").read_bytes())
        if "model_type" in config:
            processor = _file(name, "preprocessor_config.json", "processor_config.json")
            found = remembered((config, processor.read_bytes()), lambda: _by_transformers(name, processor.parent))
        else:
            found = remembered(config, lambda: _by_timm(name, config))
        shape, resized, resampling, mean, deviation = found
        preprocessing = PhotoPreprocessing(tuple(shape), resized=tuple(resized), resampling=resampling)
        first = _file(name, *WEIGHTS)
        shards = json.loads(first.read_bytes())["weight_map"].values() if first.suffix == ".json" else [first.name]
        weights: dict[str, Any] = {}
        for shard in sorted(set(shards)):
            weights |= safetensors.torch.load(_file(name, Path(shard).name).read_bytes())
        return PretrainedModel(BackboneSource(name, config, weights), preprocessing, list(mean), list(deviation))


def _file(name: str, *files: str) -> Path:
    """The first of these that it has. The hub's cache comes first, so that a later run needs no network."""
    hub, is_folder = library("huggingface_hub"), Path(name).is_dir()
    for file in files:
        with suppress(OSError, ValueError):
            path = Path(name, file) if is_folder else Path(hub.hf_hub_download(name, file, local_files_only=True))
            if path.is_file():
                return path
    if not is_folder:
        if files == WEIGHTS:
            say(f"Fetching {name}, once")
        for file in files:
            if fetched := _fetched(name, file):
                return fetched
    cure = f"Pickled weights are never read. {CURE}" if files == WEIGHTS else CURE
    raise UserError(f"{name} has no {files[0]}. {cure}")


def _fetched(name: str, file: str) -> Path | None:
    hub = library("huggingface_hub")
    hub.logging.set_verbosity_error()
    try:
        return Path(hub.hf_hub_download(name, file))
    except hub.errors.RemoteEntryNotFoundError:
        if file != "config.json":
            return None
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


def _by_transformers(name: str, folder: Path) -> Recipe:
    made = library("transformers").AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    size, share = dict(made.size), getattr(made, "crop_pct", None) or 1
    resized = (size["shortest_edge"],) if size.get("shortest_edge") else (size["height"], size["width"])
    shape = (resized[0], resized[-1])
    if getattr(made, "do_center_crop", False):
        shape = (made.crop_size["height"], made.crop_size["width"])
    elif share < 1:  # ConvNeXt's rule, which ResNets share
        resized = (int(shape[0] / share),) if shape[0] < 384 else shape
    preprocessing = PhotoPreprocessing((*shape, 3), resized=resized, resampling=int(made.resample))
    mean, deviation = [0.0] * 3, [1.0] * 3
    if getattr(made, "do_normalize", False):
        mean, deviation = made.image_mean, made.image_std
    _require_same(
        name, preprocessing, mean, deviation, lambda probe: made(probe, return_tensors="pt")["pixel_values"][0]
    )
    return preprocessing.shape, preprocessing.resized, preprocessing.resampling, mean, deviation


def _by_timm(name: str, config: dict[str, Any]) -> Recipe:
    made = library("timm").data.resolve_data_config(pretrained_cfg=config.get("pretrained_cfg", config))
    shape = tuple(made["input_size"][1:])
    resized = tuple(math.floor(side / made["crop_pct"]) for side in shape)
    keeps_aspect = made["crop_mode"] != "squash" and shape[0] == shape[1]
    resampling = int(Image.Resampling[made["interpolation"].upper()])
    preprocessing = PhotoPreprocessing(
        (*shape, 3), resized=resized[:1] if keeps_aspect else resized, resampling=resampling
    )
    _require_same(name, preprocessing, made["mean"], made["std"], library("timm").data.create_transform(**made))
    return preprocessing.shape, preprocessing.resized, preprocessing.resampling, made["mean"], made["std"]


def _require_same(
    name: str,
    preprocessing: PhotoPreprocessing,
    mean: list[float],
    deviation: list[float],
    processor: Callable[[Image.Image], Any],
) -> None:
    """A model file holds the form, not the processor. Coloured waves show any other crop, order of colours or scale."""
    rows, columns = np.mgrid[:PROBE_HEIGHT, : PROBE_HEIGHT * 3 // 2] / PROBE_WAVE
    waves = np.stack([np.sin(rows), np.cos(columns), np.sin(rows + columns)], axis=2)
    probe = Image.fromarray((128 + 127 * waves).astype(np.uint8))
    own, theirs = preprocessing.apply(probe).image / 255, processor(probe).permute(1, 2, 0).numpy()
    if own.shape != theirs.shape or np.abs(theirs * deviation + mean - own).mean() > MOST_DIFFERENCE:
        raise UserError(
            f"The processor of {name} does more to an image than resize, crop and normalise it in the usual way, so "
            "its features would be wrong here. Choose another model, or timm's version of this one."
        )

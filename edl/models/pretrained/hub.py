"""Loading a backbone, and the preprocessing that it expects, from the Hugging Face hub or a folder."""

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
from edl.models.pretrained.feature_cache import cached_json
from edl.user_code import explain_failure

CURE = "Choose an image model for timm or transformers, such as facebook/dinov2-small."
WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
PROBE_HEIGHT = 600  # of the test image, in pixels
PROBE_PIXELS_PER_RADIAN = 30  # of the waves in the test image
MAX_DIFFERENCE = 0.02  # in mean pixel value from 0 to 1; not 0, because a crop may be rounded differently
# A `PhotoPreprocessing`'s shape, resized and resampling, then the mean and standard deviation of each channel.
Recipe = tuple[tuple[int, ...], tuple[int, ...], int, list[float], list[float]]


class UnreachableError(UserError):
    """The hub did not answer, and its cache lacks the file."""


def fetch_backbone(name: str) -> PretrainedModel:
    """Load the backbone in a hub repository or a folder. Only JSON and safetensors files are read, never pickles."""
    library("huggingface_hub")
    with explain_failure(f"Reading {name}", CURE):
        config = json.loads(_find_file(name, "config.json").read_bytes())
        if "model_type" in config:
            processor = _find_file(name, "preprocessor_config.json", "processor_config.json")
            recipe = cached_json((config, processor.read_bytes()), lambda: _transformers_recipe(name, processor.parent))
        else:
            recipe = cached_json(config, lambda: _timm_recipe(name, config))
        shape, resized, resampling, mean, deviation = recipe
        preprocessing = PhotoPreprocessing(tuple(shape), resized=tuple(resized), resampling=resampling)
        first = _find_file(name, *WEIGHTS)
        shards = json.loads(first.read_bytes())["weight_map"].values() if first.suffix == ".json" else [first.name]
        weights: dict[str, Any] = {}
        for shard in sorted(set(shards)):
            weights |= safetensors.torch.load(_find_file(name, Path(shard).name).read_bytes())
        return PretrainedModel(BackboneSource(name, config, weights), preprocessing, list(mean), list(deviation))


def _find_file(name: str, *files: str) -> Path:
    """Return the first of `files` that the model has. The hub's cache comes first, so a later run needs no network."""
    hub = library("huggingface_hub")
    is_folder = Path(name).is_dir()
    for file in files:
        with suppress(OSError, ValueError):
            path = Path(name, file) if is_folder else Path(hub.hf_hub_download(name, file, local_files_only=True))
            if path.is_file():
                return path
    if not is_folder:
        if files == WEIGHTS:
            say(f"Fetching {name}, once")
        for file in files:
            fetched = _download(name, file)
            if fetched:
                return fetched
    cure = f"Pickled weights are never read. {CURE}" if files == WEIGHTS else CURE
    raise UserError(f"{name} has no {files[0]}. {cure}")


def _download(name: str, file: str) -> Path | None:
    """Download a file from the hub. Return None if the repository lacks it, unless it is config.json."""
    hub = library("huggingface_hub")
    hub.logging.set_verbosity_error()
    try:
        return Path(hub.hf_hub_download(name, file))
    except hub.errors.RemoteEntryNotFoundError:
        if file != "config.json":
            return None
    except hub.errors.HFValidationError:
        pass  # `name` is not a valid repository name
    except Exception as error:  # its HTTP library's own errors come through too
        failure = error.__cause__ if isinstance(error, hub.errors.LocalEntryNotFoundError) else error
        response = getattr(failure, "response", None)
        if getattr(response, "status_code", 500) >= 429:  # no response, a rate limit or a server error
            raise UnreachableError(
                f"Cannot fetch {name}: the Hugging Face hub does not answer, or HF_HUB_OFFLINE is set. Connect once, "
                "or give model= a folder with its files, or --config a run that has it."
            ) from None
    raise UserError(
        f"model={name} is neither a folder nor a model on the Hugging Face hub. Check its spelling, as in "
        "facebook/dinov2-small; for a private or gated model, set HF_TOKEN."
    )


def _transformers_recipe(name: str, folder: Path) -> Recipe:
    processor = library("transformers").AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    size = dict(processor.size)
    crop_fraction = getattr(processor, "crop_pct", None) or 1
    resized = (size["shortest_edge"],) if size.get("shortest_edge") else (size["height"], size["width"])
    shape = (resized[0], resized[-1])
    if getattr(processor, "do_center_crop", False):
        shape = (processor.crop_size["height"], processor.crop_size["width"])
    elif crop_fraction < 1:  # as ConvNeXt's processor does, which ResNets also use
        resized = (int(shape[0] / crop_fraction),) if shape[0] < 384 else shape
    preprocessing = PhotoPreprocessing((*shape, 3), resized=resized, resampling=int(processor.resample))
    mean, deviation = [0.0] * 3, [1.0] * 3
    if getattr(processor, "do_normalize", False):
        mean, deviation = processor.image_mean, processor.image_std
    _check_preprocessing(
        name, preprocessing, mean, deviation, lambda probe: processor(probe, return_tensors="pt")["pixel_values"][0]
    )
    return preprocessing.shape, preprocessing.resized, preprocessing.resampling, mean, deviation


def _timm_recipe(name: str, config: dict[str, Any]) -> Recipe:
    timm = library("timm")
    settings = timm.data.resolve_data_config(pretrained_cfg=config.get("pretrained_cfg", config))
    shape = tuple(settings["input_size"][1:])
    resized = tuple(math.floor(side / settings["crop_pct"]) for side in shape)
    if settings["crop_mode"] != "squash" and shape[0] == shape[1]:
        resized = resized[:1]  # only the shorter side, which keeps the aspect ratio
    resampling = int(Image.Resampling[settings["interpolation"].upper()])
    preprocessing = PhotoPreprocessing((*shape, 3), resized=resized, resampling=resampling)
    _check_preprocessing(name, preprocessing, settings["mean"], settings["std"], timm.data.create_transform(**settings))
    return preprocessing.shape, preprocessing.resized, preprocessing.resampling, settings["mean"], settings["std"]


def _check_preprocessing(
    name: str,
    preprocessing: PhotoPreprocessing,
    mean: list[float],
    deviation: list[float],
    processor: Callable[[Image.Image], Any],
) -> None:
    """Refuse a model whose own processor treats a test image differently from our preprocessing.

    A model file stores our preprocessing, not the processor. The test image has coloured waves, which reveal any
    difference in crop, channel order or scale.
    """
    rows, columns = np.mgrid[:PROBE_HEIGHT, : PROBE_HEIGHT * 3 // 2] / PROBE_PIXELS_PER_RADIAN
    waves = np.stack([np.sin(rows), np.cos(columns), np.sin(rows + columns)], axis=2)
    probe = Image.fromarray((128 + 127 * waves).astype(np.uint8))
    ours = preprocessing.apply(probe).image / 255
    theirs = processor(probe).permute(1, 2, 0).numpy()
    if ours.shape != theirs.shape or np.abs(theirs * deviation + mean - ours).mean() > MAX_DIFFERENCE:
        raise UserError(
            f"The processor of {name} does more to an image than resize, crop and normalise it in the usual way, so "
            "its features would be wrong here. Choose another model, or timm's version of this one."
        )

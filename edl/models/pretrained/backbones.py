"""A pretrained network as feature layers, built by timm or transformers from a config and weights."""

import hashlib
import json
import math
import re
import tempfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from edl.data.images import Images, is_blank, to_unit
from edl.data.spool import Spooled
from edl.errors import UserError, import_optional
from edl.models.networks import Network, PretrainedLayers
from edl.models.pretrained.feature_cache import cached_features, cached_json
from edl.user_code import explain_failure

# A config comes from an untrusted file, and these keys could make a library download or run something.
UNSAFE_KEYS = re.compile(r"^_|auto_map|implementation|quantization|pretrained|checkpoint|cache_dir|backbone|dtype")
SQUARED_GAIN_PER_CLASS = 20  # see `Head.gain`
REPEAT_TOLERANCE = 1e-4  # how much the features of two passes over one image may differ


@dataclass(frozen=True)
class BackboneSource:
    """A backbone's config and weights. The tensors keep their published names, which the libraries change on load."""

    name: str
    config: dict[str, Any]  # the hub's config.json
    weights: dict[str, Tensor]
    unfrozen: int = 0  # how many of the last blocks are fine-tuned

    def __call__(self, shape: tuple[int, int, int]) -> nn.Module:
        with explain_failure(f"model={self.name}", "Choose another model or image_size."):
            return Backbone(self, shape)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for _, tensor in sorted(self.weights.items()):
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]


class Head(nn.Linear):
    """The last dense layer on a backbone. It scales the features by `gain` first."""

    @property
    def gain(self) -> float:
        """Grows with K, as each class's share of the gradient falls as 1 / K. One L2 penalty then suits any K."""
        return math.sqrt(SQUARED_GAIN_PER_CLASS * self.out_features)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features * self.gain)


class Backbone(PretrainedLayers):
    """A pretrained model with L2-normalised features, so that distances and learning rates suit every backbone."""

    place: Tensor

    def __init__(self, source: BackboneSource, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.source = source
        self.description = source.config
        self.register_buffer("place", torch.empty(0), persistent=False)  # tracks the device until the model is built
        self.model: Any = None  # a frozen model is built only when an image's features are missing from the cache
        if source.unfrozen:
            self.build()
        self.n_features = int(cached_json((source.digest, shape), lambda: self._count_features(shape)))
        self.register_state_dict_post_hook(_drop_frozen_tensors)
        self.register_load_state_dict_post_hook(_allow_missing_frozen)

    def build(self) -> None:
        """Build the model, unless it is built already."""
        if self.model is None:
            build_model = _build_with_transformers if "model_type" in self.source.config else _build_with_timm
            with torch.random.fork_rng(devices=[]):  # so that a run is the same with the cache and without
                self.model = build_model(self.source).float().eval().to(self.place.device)
            self._unfreeze(self.source.unfrozen)

    @torch.no_grad()
    def _count_features(self, shape: tuple[int, int, int]) -> int:
        """Return the number of features, and refuse a model whose features are random or not a vector."""
        probe = torch.linspace(-1, 1, math.prod(shape)).reshape(1, *shape)
        features = self(probe)
        if features.ndim != 2 or not torch.allclose(features, self(probe), atol=REPEAT_TOLERANCE):
            raise UserError(f"{self.source.name} does not give one fixed feature vector per image. Choose another.")
        return int(features.shape[1])

    def forward(self, images: Tensor) -> Tensor:
        self.build()
        features = self.model(images)
        if not isinstance(features, Tensor):
            pooled = getattr(features, "pooler_output", None)
            if pooled is None:  # use the mean of a CNN's last maps, or a transformer's class token
                last = features.last_hidden_state
                pooled = last.mean((2, 3)) if last.ndim == 4 else last[:, 0]
            features = pooled.flatten(1)
        return nn.functional.normalize(features.float())

    def train(self, mode: bool = True) -> Self:
        """Always stay in eval mode: a few hundred images would only spoil the batch norms' statistics."""
        return super().train(False)

    @property
    def digest(self) -> str:
        return self.source.digest

    def new_head(self, n_classes: int) -> nn.Linear:
        head = Head(self.n_features, n_classes)
        nn.init.zeros_(head.weight)  # random weights would outlast a short run, and give OOD inputs evidence
        return head

    @torch.no_grad()
    def inputs_for(self, network: Network, images: Images) -> Images:
        if self.source.unfrozen or not isinstance(images, Spooled):
            return images

        def compute(batch: Tensor) -> Tensor:
            features = network.features_of(to_unit(batch.to(network.mean.device))).cpu()
            return features.masked_fill(is_blank(batch).unsqueeze(1), 0)  # a blank image gets blank features

        input_format = (images.image_shape, network.mean.tolist(), network.deviation.tolist())
        format_checksum = zlib.crc32(repr(input_format).encode())
        return cached_features(images, f"{self.digest}-{format_checksum:08x}", self.n_features, compute)

    def weights(self) -> dict[str, Tensor]:
        """Return the current weights, under their published names."""
        if not self.source.unfrozen:
            return self.source.weights
        if not hasattr(self.model, "save_pretrained"):
            return dict(self.model.state_dict())
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_pretrained(folder)
            return safetensors.torch.load(Path(folder, "model.safetensors").read_bytes())

    def _unfreeze(self, count: int) -> None:
        """Make the last `count` blocks, and every parameter after them, trainable. Freeze the rest.

        A parameter's block is its name up to the first number, as in encoder.layer.11.
        """
        parameters = dict(self.model.named_parameters())
        matches = [re.match(r".*?\.\d+\.", name) for name in parameters]
        blocks = [match[0] if match else "" for match in matches]
        in_order = [block for block in dict.fromkeys(blocks) if block]
        if count > len(in_order):
            raise UserError(f"unfrozen is {count}, but {self.source.name} has {len(in_order)} blocks. Lower it.")
        first = blocks.index(in_order[-count]) if count else len(blocks)
        for position, parameter in enumerate(parameters.values()):
            parameter.requires_grad_(position >= first)
            if parameter.requires_grad:  # it may share its memory with the source's tensor
                parameter.data = parameter.data.clone()


def _drop_frozen_tensors(backbone: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    """Remove the frozen tensors from a state dict, so that a checkpoint holds only what training changes."""
    trained = {prefix + name for name, parameter in backbone.named_parameters() if parameter.requires_grad}
    for name in [name for name in state if name.startswith(f"{prefix}model.") and name not in trained]:
        del state[name]


def _allow_missing_frozen(backbone: nn.Module, load_result: Any) -> None:
    """Accept a state dict without the frozen tensors."""
    frozen = {name for name, _ in backbone.named_buffers()}
    frozen |= {name for name, parameter in backbone.named_parameters() if not parameter.requires_grad}
    load_result.missing_keys[:] = [
        key for key in load_result.missing_keys if key.partition("features.")[2] not in frozen
    ]


def library(name: str) -> Any:
    """Import an optional library for backbones. Silence the warnings and progress bars of transformers."""
    module = import_optional(name, "A pretrained backbone", "photos")
    if name == "transformers":
        module.logging.set_verbosity_error()
        module.logging.disable_progress_bar()
    return module


def _without_unsafe_keys(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in settings.items() if not UNSAFE_KEYS.search(key)}
    return {key: _without_unsafe_keys(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _build_with_transformers(source: BackboneSource) -> Any:
    transformers = library("transformers")
    settings = _without_unsafe_keys(source.config)
    kind = settings.pop("model_type")
    if kind not in transformers.CONFIG_MAPPING or "timm" in kind:
        raise UserError(
            f"{source.name} needs code from outside transformers, which is never run. Choose another model."
        )
    config = transformers.AutoConfig.for_model(kind, **settings)
    config = getattr(config, "vision_config", config)  # the image half of a model such as CLIP
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # a masked autoencoder hides patches at random, even once it is trained
    model, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
        None, config=config, state_dict=dict(source.weights), output_loading_info=True, dtype=torch.float32
    )
    if any(name.startswith("pooler.") for name in report["missing_keys"]):
        model.pooler = None  # a classifier's checkpoint has none, and it would be random
    _require_none_missing(source, [name for name in report["missing_keys"] if not name.startswith("pooler.")])
    return model


def _build_with_timm(source: BackboneSource) -> Any:
    timm = library("timm")
    architecture = str(source.config.get("architecture"))
    if not re.fullmatch(r"\w+", architecture) or not timm.is_model(architecture):
        raise UserError(
            f"{source.name} is not a model that timm or transformers knows. Upgrade them, or choose another."
        )
    given = source.config.get("pretrained_cfg", source.config)
    sizes = {key: given[key] for key in ("input_size", "fixed_input_size") if key in given}
    arguments = _without_unsafe_keys(source.config.get("model_args") or {}) | {"num_classes": 0}
    model = timm.create_model(architecture, pretrained_cfg_overlay=sizes, **arguments)
    _require_none_missing(source, model.load_state_dict(source.weights, strict=False).missing_keys)
    return model


def _require_none_missing(source: BackboneSource, missing: list[str]) -> None:
    needed = [name for name in missing if not name.endswith(("mask_token", "num_batches_tracked"))]
    if needed:
        raise UserError(f"The weights of {source.name} lack {min(needed)}. Choose another model.")

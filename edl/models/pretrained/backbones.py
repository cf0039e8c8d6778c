"""A pretrained network as feature layers, built by its makers' library from a description and tensors."""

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
from edl.errors import UserError, imported
from edl.models.networks import Network, PretrainedLayers
from edl.models.pretrained.feature_cache import cached_features, remembered
from edl.user_code import explain_failure

# A description comes from a file, and these entries would make a library fetch or run something.
NEVER_PASSED = re.compile(r"^_|auto_map|implementation|quantization|pretrained|checkpoint|cache_dir|backbone|dtype")
GAIN_A_CLASS, ROUNDING = 20, 1e-4


@dataclass(frozen=True)
class BackboneSource:
    """All of a backbone, with its tensors named as its makers publish them: the libraries rename their own."""

    name: str
    config: dict[str, Any]  # the hub's config.json
    weights: dict[str, Tensor]
    unfrozen: int = 0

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
    @property
    def gain(self) -> float:
        """Each class's share of the gradient falls as 1 / K. With this, one L2 penalty suits any number of classes."""
        return math.sqrt(GAIN_A_CLASS * self.out_features)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features * self.gain)


class Backbone(PretrainedLayers):
    """Features of length 1, so that distances and learning rates mean the same for every backbone."""

    place: Tensor

    def __init__(self, source: BackboneSource, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.source, self.description = source, source.config
        self.register_buffer("place", torch.empty(0), persistent=False)  # which follows it to its device
        self.model: Any = None  # a frozen one is built only once an image's features are not in the cache
        if source.unfrozen:
            self.build()
        self.n_features = int(remembered((source.digest, shape), lambda: self._probed(shape)))
        self.register_state_dict_post_hook(_without_frozen)
        self.register_load_state_dict_post_hook(_frozen_may_be_missing)

    def build(self) -> None:
        if self.model is None:
            of_its_library = _of_transformers if "model_type" in self.source.config else _of_timm
            with torch.random.fork_rng(devices=[]):  # so that a run is the same with the cache and without
                self.model = of_its_library(self.source).float().eval().to(self.place.device)
            self._unfreeze(self.source.unfrozen)

    @torch.no_grad()
    def _probed(self, shape: tuple[int, int, int]) -> int:
        probe = torch.linspace(-1, 1, math.prod(shape)).reshape(1, *shape)
        features = self(probe)
        if features.ndim != 2 or not torch.allclose(features, self(probe), atol=ROUNDING):
            raise UserError(f"{self.source.name} does not give one fixed row of features an image. Choose another.")
        return int(features.shape[1])

    def forward(self, images: Tensor) -> Tensor:
        self.build()
        features = self.model(images)
        if not isinstance(features, Tensor):
            pooled = getattr(features, "pooler_output", None)
            if pooled is None:  # a map's mean, or the class token
                last = features.last_hidden_state
                pooled = last.mean((2, 3)) if last.ndim == 4 else last[:, 0]
            features = pooled.flatten(1)
        return nn.functional.normalize(features.float())

    def train(self, mode: bool = True) -> Self:
        """A few hundred images would only spoil its batch norms' statistics."""
        return super().train(False)

    @property
    def digest(self) -> str:
        return self.source.digest

    def new_head(self, n_classes: int) -> nn.Linear:
        head = Head(self.n_features, n_classes)
        nn.init.zeros_(head.weight)  # random weights would outlast a short run, and favour strangers
        return head

    @torch.no_grad()
    def inputs_for(self, network: Network, images: Images) -> Images:
        if self.source.unfrozen or not isinstance(images, Spooled):
            return images

        def compute(batch: Tensor) -> Tensor:
            features = network.features_of(to_unit(batch.to(network.mean.device))).cpu()
            return features.masked_fill(is_blank(batch).unsqueeze(1), 0)  # so that they count as blank too

        preparing = zlib.crc32(repr((images.image_shape, network.mean.tolist(), network.deviation.tolist())).encode())
        return cached_features(images, f"{self.digest}-{preparing:08x}", self.n_features, compute)

    def weights(self) -> dict[str, Tensor]:
        """As they are now, under the published names."""
        if not self.source.unfrozen:
            return self.source.weights
        if not hasattr(self.model, "save_pretrained"):
            return dict(self.model.state_dict())
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_pretrained(folder)
            return safetensors.torch.load(Path(folder, "model.safetensors").read_bytes())

    def _unfreeze(self, count: int) -> None:
        """A block is the first numbered part of a name, as in encoder.layer.11. What follows it is freed with it."""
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


def _without_frozen(backbone: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    """So that a checkpoint holds only what training changes."""
    trained = {prefix + name for name, parameter in backbone.named_parameters() if parameter.requires_grad}
    for name in [name for name in state if name.startswith(f"{prefix}model.") and name not in trained]:
        del state[name]


def _frozen_may_be_missing(backbone: nn.Module, faults: Any) -> None:
    frozen = {name for name, _ in backbone.named_buffers()}
    frozen |= {name for name, parameter in backbone.named_parameters() if not parameter.requires_grad}
    faults.missing_keys[:] = [key for key in faults.missing_keys if key.partition("features.")[2] not in frozen]


def library(name: str) -> Any:
    module = imported(name, "A pretrained backbone", "photos")
    if name == "transformers":
        module.logging.set_verbosity_error()
        module.logging.disable_progress_bar()
    return module


def _harmless(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in settings.items() if not NEVER_PASSED.search(key)}
    return {key: _harmless(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _of_transformers(source: BackboneSource) -> Any:
    transformers, settings = library("transformers"), _harmless(source.config)
    kind = settings.pop("model_type")
    if kind not in transformers.CONFIG_MAPPING or "timm" in kind:
        raise UserError(
            f"{source.name} needs code from outside transformers, which is never run. Choose another model."
        )
    config = transformers.AutoConfig.for_model(kind, **settings)
    config = getattr(config, "vision_config", config)  # as of CLIP
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # a masked autoencoder hides patches at random, even once it is trained
    model, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
        None, config=config, state_dict=dict(source.weights), output_loading_info=True, dtype=torch.float32
    )
    if any(name.startswith("pooler.") for name in report["missing_keys"]):
        model.pooler = None  # a classifier's checkpoint has none, and it would be random
    _require_none_missing(source, [name for name in report["missing_keys"] if not name.startswith("pooler.")])
    return model


def _of_timm(source: BackboneSource) -> Any:
    timm, architecture = library("timm"), str(source.config.get("architecture"))
    if not re.fullmatch(r"\w+", architecture) or not timm.is_model(architecture):
        raise UserError(f"{source.name} is no model that timm or transformers knows. Upgrade them, or choose another.")
    given = source.config.get("pretrained_cfg", source.config)
    sizes = {key: given[key] for key in ("input_size", "fixed_input_size") if key in given}
    arguments = _harmless(source.config.get("model_args") or {}) | {"num_classes": 0}
    model = timm.create_model(architecture, pretrained_cfg_overlay=sizes, **arguments)
    _require_none_missing(source, model.load_state_dict(source.weights, strict=False).missing_keys)
    return model


def _require_none_missing(source: BackboneSource, missing: list[str]) -> None:
    if missing := [name for name in missing if not name.endswith(("mask_token", "num_batches_tracked"))]:
        raise UserError(f"The weights of {source.name} lack {min(missing)}. Choose another model.")

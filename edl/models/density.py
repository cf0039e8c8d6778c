"""Lowering the evidence of inputs whose features are unlike those seen in training."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from edl.models.networks import FeatureNetwork

USUAL_SHARE = 0.95  # of familiar images lie within the usual distance
RIDGE = 0.01  # of the mean variance
CHUNK = 1000  # rows at a time, so that memory stays small


class Factors(NamedTuple):
    """Multipliers, [N, 1] where they vary."""

    on_outputs: Tensor | float = 1.0
    on_evidence: Tensor | float = 1.0


class Density(nn.Module):
    """Leaves outputs and evidence as they are. Subclasses are fitted once, after training."""

    training_images = 0  # about how many it is fitted on

    def __init__(self, n_classes: int, n_maps: int, n_features: int) -> None:
        super().__init__()

    def read(self, network: FeatureNetwork, images: Tensor) -> tuple[Tensor, Tensor]:
        """The network's features, and those that `fit` and `factors` are given."""
        features = network.features_of(images)
        return features, features

    def fit(self, features: Tensor, labels: Tensor, valid_features: Tensor) -> None:
        """Nothing to fit."""

    def factors(self, features: Tensor) -> Factors:
        return Factors()


class DistanceDiscount(Density):
    """Evidence falls exponentially with the Mahalanobis distance to the nearest class, past its usual range."""

    training_images = 10_000
    STEEPNESS, MOST_EXCESS = 15.0, 5  # nats for each usual distance, and how many of those count
    whitening: Tensor
    centres: Tensor
    usual: Tensor

    def __init__(self, n_classes: int, n_maps: int, n_features: int) -> None:
        super().__init__(n_classes, n_maps, n_features)
        self.register_buffer("whitening", torch.zeros(n_features, n_features))
        self.register_buffer("centres", torch.zeros(n_classes, n_features))
        self.register_buffer("usual", torch.ones(()))

    def fit(self, features: Tensor, labels: Tensor, valid_features: Tensor) -> None:
        means = _class_means(features, labels, len(self.centres))
        self.whitening.copy_(_whitening(features - means[labels]))
        self.centres.copy_(means @ self.whitening)
        self.usual.copy_(self.distance(valid_features).quantile(USUAL_SHARE).clamp_min(1e-6))

    def factors(self, features: Tensor) -> Factors:
        excess = (self.distance(features) / self.usual - 1).clamp(0, self.MOST_EXCESS)
        return Factors(on_evidence=(-self.STEEPNESS * excess).exp().unsqueeze(-1))

    def distance(self, features: Tensor) -> Tensor:
        whitened = features @ self.whitening
        nearest = (self.centres.square().sum(-1) - 2 * whitened @ self.centres.T).argmin(-1)
        return (whitened - self.centres[nearest]).square().sum(-1).sqrt()


class NeighbourDiscount(Density):
    """Evidence falls exponentially with the cosine distance to the nearest training images (Sun et al. 2022).

    It needs no covariance, so a few images a class will do. A neighbour in a sparse place counts as nearer, as
    images like it vary more.
    """

    training_images = 10_000
    NEIGHBOURS = 3
    SURROUNDINGS, ALLOWANCE = 10, 0.3  # the images that tell how sparse a place is, and how much that counts
    # In nats for each usual distance: an unusual image keeps enough for its class, and a stranger loses all.
    STEEPNESS, EDGE, BEYOND_EDGE, HEADROOM = 12.0, 0.1, 20.0, 3.0
    known: Tensor
    allowances: Tensor
    usual: Tensor

    def __init__(self, n_classes: int, n_maps: int, n_features: int) -> None:
        super().__init__(n_classes, n_maps, n_features)
        self.register_buffer("known", torch.zeros(1, n_features))
        self.register_buffer("allowances", torch.zeros(1))
        self.register_buffer("usual", torch.ones(()))
        self.register_load_state_dict_pre_hook(NeighbourDiscount._make_room)

    def fit(self, features: Tensor, labels: Tensor, valid_features: Tensor) -> None:
        self.known = normalize(features.cpu().unique(dim=0).to(features.device))  # MPS lacks `unique` by rows
        self.allowances = self.known.new_zeros(len(self.known))
        sparseness = self._among_themselves(self.SURROUNDINGS)
        self.allowances = self.ALLOWANCE * (sparseness - sparseness.mean())
        distances = [self._among_themselves(self.NEIGHBOURS), *map(self._distance, valid_features.split(CHUNK))]
        self.usual.copy_(torch.cat(distances).quantile(USUAL_SHARE).clamp_min(1e-4))

    def factors(self, features: Tensor) -> Factors:
        excess = (self._distance(features) / self.usual - 1).clamp_min(-1)
        loss = self.STEEPNESS * excess + self.BEYOND_EDGE * (excess - self.EDGE).relu() - self.HEADROOM
        loss = loss.clamp(max=30) + (loss - 30).relu().log1p()  # so that float32 keeps the order
        return Factors(on_evidence=(-loss).exp().unsqueeze(-1))

    def _distance(self, features: Tensor) -> Tensor:
        return 1 - self._likeness(features).topk(min(self.NEIGHBOURS, len(self.known))).values.mean(1)

    def _among_themselves(self, count: int) -> Tensor:
        """Each training image's distance from the others, as a new one's would be."""
        count = max(1, min(count, len(self.known) - 1))
        distances = []
        for start in range(0, len(self.known), CHUNK):
            likeness = self._likeness(self.known[start : start + CHUNK])
            likeness.diagonal(start).fill_(-1)
            distances.append(1 - likeness.topk(count).values.mean(1))
        return torch.cat(distances)

    def _likeness(self, features: Tensor) -> Tensor:
        return normalize(features) @ self.known.T + self.allowances

    def _make_room(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        self.known = self.known.new_zeros(len(state[f"{prefix}known"]), self.known.shape[1])
        self.allowances = self.known.new_zeros(len(self.known))


class DensityScaling(Density):
    """DAEDL (Yoon and Kim 2024): outputs times the min-max-scaled log density of per-class Gaussians."""

    training_images = 60_000  # a covariance for each class needs many
    means: Tensor
    whitenings: Tensor
    log_weights: Tensor
    limits: Tensor

    def __init__(self, n_classes: int, n_maps: int, n_features: int) -> None:
        super().__init__(n_classes, n_maps, n_features)
        width = n_maps * 4 or n_features
        self.register_buffer("means", torch.zeros(n_classes, width))
        self.register_buffer("whitenings", torch.zeros(n_classes, width, width))
        self.register_buffer("log_weights", torch.zeros(n_classes))
        self.register_buffer("limits", torch.tensor([-1.0, 0.0]))

    def read(self, network: FeatureNetwork, images: Tensor) -> tuple[Tensor, Tensor]:
        """Convolutional features, pooled so that the covariances stay small at any image size."""
        features, maps = network.features_and_maps(images)
        return features, features if maps is None else _quarters(maps)

    def fit(self, features: Tensor, labels: Tensor, valid_features: Tensor) -> None:
        self.means.copy_(_class_means(features, labels, len(self.means)))
        for label, mean in enumerate(self.means):
            is_member = labels == label
            self.whitenings[label] = _whitening(features[is_member] - mean)
            self.log_weights[label] = self.whitenings[label].diagonal().log().sum() + is_member.float().mean().log()
        # New images are less likely than those fitted, and below the lower limit every class is equally probable.
        densities = torch.cat([self._log_density(part) for part in torch.cat([features, valid_features]).split(CHUNK)])
        self.limits.copy_(torch.stack([densities.min(), densities.max()]))

    def factors(self, features: Tensor) -> Factors:
        low, high = self.limits[0], self.limits[1]
        return Factors(on_outputs=((self._log_density(features) - low) / (high - low + 1e-6)).clamp(0, 1).unsqueeze(-1))

    def _log_density(self, features: Tensor) -> Tensor:
        whitened = (features - self.means.unsqueeze(1)) @ self.whitenings
        return (self.log_weights.unsqueeze(1) - whitened.square().sum(-1) / 2).logsumexp(0)


def _quarters(maps: Tensor) -> Tensor:
    """Adaptive pooling to 2 × 2, which MPS lacks for odd sides."""
    rows, columns = ((slice((side + 1) // 2), slice(side // 2, side)) for side in maps.shape[2:])
    return torch.stack([maps[:, :, down, across].mean((2, 3)) for down in rows for across in columns], 2).flatten(1)


def _class_means(features: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    sums = features.new_zeros(n_classes, features.shape[1]).index_add_(0, labels, features)
    return sums / labels.bincount(minlength=n_classes).clamp_min(1).unsqueeze(1)


def _whitening(deviations: Tensor) -> Tensor:
    """W with (xW)² the squared Mahalanobis distance. The ridge covers dead features and tiny data."""
    values = deviations.cpu().double()
    covariance = values.T @ values / max(len(values), 1)
    ridge = RIDGE * covariance.diagonal().mean() + 1e-8
    factor = torch.linalg.cholesky(covariance + ridge * torch.eye(len(covariance), dtype=torch.float64))
    whitening: Tensor = torch.linalg.inv(factor).T.to(deviations.dtype)
    return whitening


DENSITIES: dict[str, type[Density]] = {
    "none": Density,
    "distance": DistanceDiscount,
    "neighbours": NeighbourDiscount,
    "daedl": DensityScaling,
}

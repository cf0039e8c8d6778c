"""Density models, which lower the evidence of inputs whose features are far from the training data."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from edl.models.networks import FeatureNetwork

USUAL_QUANTILE = 0.95  # the "usual" distance is this quantile of the distances of in-distribution images
RIDGE = 0.01  # added to a covariance's diagonal, as a fraction of the mean variance
CHUNK = 1000  # rows at a time, so that memory stays small


class Factors(NamedTuple):
    """A density's multipliers of the outputs and of the evidence. Each is a constant or [N, 1]."""

    on_outputs: Tensor | float = 1.0
    on_evidence: Tensor | float = 1.0


class Density(nn.Module):
    """The base class, which leaves outputs and evidence unchanged. Subclasses are fitted once, after training."""

    training_images = 0  # about how many training images to fit on

    def __init__(self, n_classes: int, n_maps: int, n_features: int) -> None:
        super().__init__()

    def read(self, network: FeatureNetwork, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's features, and the features that `fit` and `factors` take."""
        features = network.features_of(images)
        return features, features

    def fit(self, features: Tensor, labels: Tensor, valid_features: Tensor) -> None:
        """Fit the density on training features, and its usual range with the help of validation features."""

    def factors(self, features: Tensor) -> Factors:
        return Factors()


class DistanceDiscount(Density):
    """Evidence falls exponentially with the Mahalanobis distance to the nearest class, past its usual range."""

    training_images = 10_000
    STEEPNESS = 15.0  # nats of evidence lost per usual distance of excess
    MAX_EXCESS = 5  # in usual distances; the discount grows no further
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
        self.usual.copy_(self.distance(valid_features).quantile(USUAL_QUANTILE).clamp_min(1e-6))

    def factors(self, features: Tensor) -> Factors:
        excess = (self.distance(features) / self.usual - 1).clamp(0, self.MAX_EXCESS)
        return Factors(on_evidence=(-self.STEEPNESS * excess).exp().unsqueeze(-1))

    def distance(self, features: Tensor) -> Tensor:
        """Return the Mahalanobis distance to the nearest class mean."""
        whitened = features @ self.whitening
        nearest = (self.centres.square().sum(-1) - 2 * whitened @ self.centres.T).argmin(-1)
        return (whitened - self.centres[nearest]).square().sum(-1).sqrt()


class NeighbourDiscount(Density):
    """Evidence falls exponentially with the cosine distance to the nearest training images (Sun et al. 2022).

    It needs no covariance, so a few images per class are enough. A neighbour in a sparse region counts as nearer,
    because images like it vary more.
    """

    training_images = 10_000
    NEIGHBOURS = 3
    SPARSITY_NEIGHBOURS = 10  # how many neighbours measure the sparsity around a training image
    SPARSITY_WEIGHT = 0.3  # the similarity that a training image gains per unit of sparsity above the mean
    # The discount has two slopes, so that an unusual image keeps enough evidence for its class and an OOD one none.
    STEEPNESS = 12.0  # nats of evidence lost per usual distance of excess
    KNEE = 0.1  # the excess, in usual distances, at which the slope steepens
    EXTRA_STEEPNESS = 20.0  # added to the slope past the knee
    HEADROOM = 3.0  # nats of evidence gained at exactly the usual distance
    known: Tensor  # the training images' features, of unit length
    allowances: Tensor  # for each of them, the similarity that it gains from the sparsity around it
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
        sparsity = self._leave_one_out_distances(self.SPARSITY_NEIGHBOURS)
        self.allowances = self.SPARSITY_WEIGHT * (sparsity - sparsity.mean())
        distances = [self._leave_one_out_distances(self.NEIGHBOURS)]
        distances += [self._distance(chunk) for chunk in valid_features.split(CHUNK)]
        self.usual.copy_(torch.cat(distances).quantile(USUAL_QUANTILE).clamp_min(1e-4))

    def factors(self, features: Tensor) -> Factors:
        excess = (self._distance(features) / self.usual - 1).clamp_min(-1)
        discount = self.STEEPNESS * excess + self.EXTRA_STEEPNESS * (excess - self.KNEE).relu() - self.HEADROOM
        # Past 30 nats it grows logarithmically, so that float32 does not underflow and lose the ranking.
        discount = discount.clamp(max=30) + (discount - 30).relu().log1p()
        return Factors(on_evidence=(-discount).exp().unsqueeze(-1))

    def _distance(self, features: Tensor) -> Tensor:
        return 1 - self._similarity(features).topk(min(self.NEIGHBOURS, len(self.known))).values.mean(1)

    def _leave_one_out_distances(self, count: int) -> Tensor:
        """Return each training image's mean distance to the `count` nearest other training images."""
        count = max(1, min(count, len(self.known) - 1))
        distances = []
        for start in range(0, len(self.known), CHUNK):
            similarity = self._similarity(self.known[start : start + CHUNK])
            similarity.diagonal(start).fill_(-1)
            distances.append(1 - similarity.topk(count).values.mean(1))
        return torch.cat(distances)

    def _similarity(self, features: Tensor) -> Tensor:
        return normalize(features) @ self.known.T + self.allowances

    def _make_room(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        """Resize the buffers to the number of training images in a state dict that is about to be loaded.

        Old estimator pickles name this hook, so it cannot be renamed.
        """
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
        width = n_maps * 4 if n_maps else n_features  # maps are pooled to 2 × 2
        self.register_buffer("means", torch.zeros(n_classes, width))
        self.register_buffer("whitenings", torch.zeros(n_classes, width, width))
        self.register_buffer("log_weights", torch.zeros(n_classes))
        self.register_buffer("limits", torch.tensor([-1.0, 0.0]))

    def read(self, network: FeatureNetwork, images: Tensor) -> tuple[Tensor, Tensor]:
        """Give the density the last convolutional maps, pooled so that its covariances are small at any image size."""
        features, maps = network.features_and_maps(images)
        return features, features if maps is None else _quarters(maps)

    def fit(self, features: Tensor, labels: Tensor, valid_features: Tensor) -> None:
        self.means.copy_(_class_means(features, labels, len(self.means)))
        for label, mean in enumerate(self.means):
            in_class = labels == label
            self.whitenings[label] = _whitening(features[in_class] - mean)
            self.log_weights[label] = self.whitenings[label].diagonal().log().sum() + in_class.float().mean().log()
        # The limits cover the validation images too: new images have a lower density than fitted ones, and below the
        # lower limit every class is equally probable.
        densities = torch.cat([self._log_density(part) for part in torch.cat([features, valid_features]).split(CHUNK)])
        self.limits.copy_(torch.stack([densities.min(), densities.max()]))

    def factors(self, features: Tensor) -> Factors:
        low, high = self.limits[0], self.limits[1]
        scaled = (self._log_density(features) - low) / (high - low + 1e-6)
        return Factors(on_outputs=scaled.clamp(0, 1).unsqueeze(-1))

    def _log_density(self, features: Tensor) -> Tensor:
        whitened = (features - self.means.unsqueeze(1)) @ self.whitenings
        return (self.log_weights.unsqueeze(1) - whitened.square().sum(-1) / 2).logsumexp(0)


def _quarters(maps: Tensor) -> Tensor:
    """Average-pool the maps to 2 × 2 and flatten them. MPS lacks adaptive pooling for odd sides."""
    rows, columns = ((slice((side + 1) // 2), slice(side // 2, side)) for side in maps.shape[2:])
    return torch.stack([maps[:, :, down, across].mean((2, 3)) for down in rows for across in columns], 2).flatten(1)


def _class_means(features: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    # On the CPU, as a GPU would add them in a different order every time.
    sums = torch.zeros(n_classes, features.shape[1], dtype=features.dtype).index_add_(0, labels.cpu(), features.cpu())
    return sums.to(features.device) / labels.bincount(minlength=n_classes).clamp_min(1).unsqueeze(1)


def _whitening(deviations: Tensor) -> Tensor:
    """Return W such that ‖xW‖ is the Mahalanobis distance. The ridge copes with dead features and tiny data sets."""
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

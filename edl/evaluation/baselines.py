"""The usual ways to rank strangers without evidence, on the same network. A larger score means less familiar."""

import torch
from torch import Tensor

from edl.core.prediction import Prediction
from edl.data.images import Images, ImageSet
from edl.models.classifier import Classifier
from edl.models.density import DistanceDiscount


class Baselines:
    def __init__(self, classifier: Classifier, training: ImageSet | None) -> None:
        """The Mahalanobis distance needs the training images. An ensemble has only its top probability."""
        self.classifier, self.network = classifier.eval(), classifier.member.network
        self.is_single = len(classifier.members) == 1
        self.gaussians: DistanceDiscount | None = None
        if training is not None and self.is_single:
            sample = training[:: max(1, len(training) // DistanceDiscount.training_images)]
            features, labels = self.network.all_features(sample.images), sample.labels.to(classifier.device)
            present, labels = labels.unique(return_inverse=True)
            self.gaussians = DistanceDiscount(len(present), 0, features.shape[1]).to(classifier.device)
            self.gaussians.fit(features, labels, features)

    def answer(self, images: Images) -> tuple[Prediction, dict[str, Tensor]]:
        """The classifier's answers, and the other scores from the same pass."""
        energies, distances = [], []

        def keep(head: torch.nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> None:
            energies.append(-outputs.mean(0).logsumexp(-1))  # the first axis has the dropout samples
            if self.gaussians:
                distances.append(self.gaussians.distance(inputs[0].mean(0)))

        with self.network.head.register_forward_hook(keep):
            answers = self.classifier.predict(images)
        scores = {"top_probability": answers.doubt}
        if self.is_single:
            scores["energy"] = torch.cat(energies).cpu()
        if distances:
            scores["mahalanobis"] = torch.cat(distances).cpu()
        return answers, scores

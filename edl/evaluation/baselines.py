"""Baseline OOD scores on the same network: top probability (MSP), energy and Mahalanobis distance."""

import torch
from torch import Tensor

from edl.core.prediction import Prediction
from edl.data.images import Images, ImageSet
from edl.evaluation.measures import measure_scores
from edl.models.classifier import Classifier
from edl.models.density import DistanceDiscount


class Baselines:
    """Scores images with a classifier and with each baseline. A larger score means more likely OOD."""

    def __init__(self, classifier: Classifier, training: ImageSet | None) -> None:
        """Fit the Mahalanobis distance if the `training` images are given. An ensemble gets only the MSP."""
        self.classifier, self.network = classifier.eval(), classifier.member.network
        self.is_single = len(classifier.members) == 1
        self.gaussians: DistanceDiscount | None = None
        if training is not None and len(training) and self.is_single:
            sample = training[:: max(1, len(training) // DistanceDiscount.training_images)]
            features, labels = self.network.all_features(sample.images), sample.labels.to(classifier.device)
            present, labels = labels.unique(return_inverse=True)
            self.gaussians = DistanceDiscount(len(present), 0, features.shape[1]).to(classifier.device)
            self.gaussians.fit(features, labels, features)

    def predict(self, images: Images) -> tuple[Prediction, dict[str, Tensor]]:
        """Return the classifier's predictions, with the baselines' and the Dirichlet's other scores for them."""
        energies, distances = [], []

        def record_scores(head: torch.nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> None:
            energies.append(-outputs.mean(0).logsumexp(-1))  # the first axis has the dropout samples
            if self.gaussians:
                distances.append(self.gaussians.distance(inputs[0].mean(0)))

        with self.network.head.register_forward_hook(record_scores):
            answers = self.classifier.predict(images)
        scores = {"top_probability": answers.doubt}
        if self.is_single:
            scores["energy"] = torch.cat(energies).cpu()
        if distances:
            scores["mahalanobis"] = torch.cat(distances).cpu()
        return answers, scores | measure_scores(answers, self.classifier.spec.prior)

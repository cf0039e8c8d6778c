"""Evidential deep learning on MNIST (Sensoy, Kaplan and Kandemir 2018), as a labml experiment.

    python experiment.py
    python experiment.py loss_func=max_likelihood_loss outputs_to_evidence=relu
    python experiment.py --list

A CNN's outputs become evidence e ≥ 0 for each of K classes, and so a Dirichlet with α = e + 1 and strength S = Σα.
The probability of a class is α / S, and the uncertainty u = K / S is 1 when there is no evidence.

`Configs.step` is the whole method, and `Configs.run` the recipe around it. The formulas are in edl/core/losses.py and
the epochs in edl/training/loop.py. Edit the step, and this file trains what you wrote.
"""

import sys

from edl.cli import check_arguments, main

if __name__ == "__main__":
    check_arguments()  # --help and a mistyped option need not wait for the imports below

from collections.abc import Callable

import torch
from labml import experiment
from labml.configs import option
from torch import Tensor
from torch.nn.functional import one_hot

from edl.core.evidence import EVIDENCE_FUNCTIONS, EvidenceFunction
from edl.core.losses import LOSSES, Loss, kl_divergence, outlier_loss
from edl.core.opinion import Opinion, precise
from edl.core.schedules import interpolate
from edl.models.networks import NETWORKS, Layers, Network
from edl.runs.request import Request
from edl.training.configs import RunConfigs, offer
from edl.training.loop import Trainer
from edl.training.statistics import BatchStatistics
from edl.workflows.train import fit, load, score


class Configs(RunConfigs):
    """The parts of the method. `RunConfigs` brings the plain options of edl/runs/options.py, such as `epochs`."""

    # The feature layers, and the CNN that is made of them: images in, an output z for each class out.
    model: Layers
    network: Network
    # From z to evidence: softplus, relu or exp.
    outputs_to_evidence: EvidenceFunction
    # How badly the Dirichlet fits the label: equation 3, 4 or 5 of the paper.
    loss_func: Loss
    # The weight λ of the KL term, from the fraction of the run that is done.
    kl_div_coef: Callable[[float], float]
    # Accuracy, and u and the top probability of right and of wrong answers, for the tracker.
    stats: BatchStatistics

    def step(self, images: Tensor, labels: Tensor) -> Tensor:
        """The loss of each image in a batch, for training and for validation.

        With the `outliers` option, synthetic images of no class follow the labelled ones. A frozen pretrained
        backbone is run only once, so its features [N, D] come in place of the images.
        """
        outputs = precise(self.network(images))  # in float64: the losses subtract large, nearly equal numbers
        outputs, outlier_outputs = outputs[: len(labels)], outputs[len(labels) :]

        evidence = self.outputs_to_evidence(outputs)
        opinion = Opinion(evidence, self.prior)
        target = one_hot(labels, opinion.n_classes).to(evidence)

        loss = self.loss_func(opinion, target)
        # The KL term punishes evidence for wrong classes. At first all evidence is wrong, so its weight starts at 0.
        kl_div_loss = kl_divergence(opinion, target)
        annealing_coef = self.kl_div_coef(self.progress())
        total = loss + annealing_coef * kl_div_loss

        if len(outlier_outputs):  # these should get no evidence at all
            outliers = Opinion(self.outputs_to_evidence(outlier_outputs), self.prior)
            total = torch.cat([total, self.outlier_weight * outlier_loss(outliers)])

        self.stats(outputs, opinion, target, loss=loss, kl_div_loss=kl_div_loss, annealing_coef=annealing_coef)
        return total

    def run(self) -> None:
        # Load the data, build the network, and open the run's folder.
        with load(self) as session:
            if session.is_finished:
                return
            # Minimise `step`, epoch by epoch.
            Trainer(session, self.state, self.step, self.stats).train()
            if session.ranks.is_first:  # under torchrun, one process does the rest
                # Set the rule for "unknown" on validation data, and only then score the test set, once.
                valid = fit(self)
                score(self, valid)


# Each name in these tables is a labml option, and so is each that you add with @edl.register.
offer(Configs.model, NETWORKS)
offer(Configs.outputs_to_evidence, EVIDENCE_FUNCTIONS)
offer(Configs.loss_func, LOSSES)


@option(Configs.network)
def cnn(c: Configs) -> Network:
    """The feature layers, then dropout and a dense layer, sized for the data's images and classes."""
    return Network(c.model, c.session.spec)


@option(Configs.kl_div_coef)
def annealed(c: Configs) -> Callable[[float], float]:
    """Straight lines through the knots: [(0, 0), (0.2, 1)] reaches 1 after a fifth of the run."""
    return lambda progress: interpolate(c.kl_div_coef_schedule, progress)


@option(Configs.stats)
def right_and_wrong(c: Configs) -> BatchStatistics:
    return BatchStatistics(c.session)


def run_experiment(request: Request) -> None:
    """`request` has what the command line or `edl.train` asked for."""
    experiment.create(name="evidence_mnist", uuid=request.uuid, writers={"screen"})
    conf = Configs(request)
    experiment.configs(conf, request.overrides)
    with experiment.start():
        conf.run()


if __name__ == "__main__":
    sys.exit(main(experiment=run_experiment))

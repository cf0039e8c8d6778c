"""An application whose labels are texts and whose loss is CTC gets the one trainer, run folder and resume."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from labml import tracker
from torch import nn

import edl
from edl.applications import APPLICATIONS
from edl.apps.application import Application, Scores
from edl.core.opinion import Opinion
from edl.models.networks import Network
from edl.runs.contents import open_model
from tests.helpers import POSIX_ONLY, metrics_of, results_of, same_weights

ALPHABET, LONGEST, COLUMNS = "-012", 2, 4  # the first is CTC's blank


def columns_of(shape):
    return nn.Sequential(nn.Conv2d(shape[0], 24, (28, 14), (1, 14)), nn.ReLU(), nn.Flatten())


class LineNetwork(Network):
    """Gives outputs [N, columns, characters]."""

    def __init__(self, spec):
        super().__init__(columns_of, replace(spec, class_names=list(ALPHABET * COLUMNS), dropout=0))

    def forward(self, images):
        return super().forward(images).view(len(images), COLUMNS, len(ALPHABET))


class LineStatistics:
    def __init__(self):
        self.losses = []

    def add_to_tracker(self, namespace):
        tracker.add(f"loss.{namespace}", torch.cat(self.losses).mean().item())
        self.losses.clear()


def texts_read(network, images):
    best = network(images[:, None] / 255).argmax(-1)
    return ["".join(ALPHABET[index] for index in row.unique_consecutive() if index) for row in best]


class Lines(Application):
    stop_at_step = None

    def labelled(self, dataset, options):
        def spelt(part):
            rows = [[ALPHABET.index(character) for character in text.ljust(LONGEST, "-")] for text in part.truths]
            return replace(part, labels=torch.tensor(rows))

        return replace(dataset, train=spelt(dataset.train), valid=spelt(dataset.valid), test=spelt(dataset.test))

    def network(self, spec, description, weights):
        return LineNetwork(spec)

    def own_parts(self, conf):
        network, stats = LineNetwork(conf.session.spec), LineStatistics()

        def step(images, labels):
            if conf.state.step == self.stop_at_step:
                os.kill(os.getpid(), signal.SIGTERM)
            opinion = Opinion(conf.outputs_to_evidence(network(images)))
            lengths = torch.full((len(images),), COLUMNS), (labels > 0).sum(1)
            columns = opinion.probability.log().swapaxes(0, 1)
            losses = nn.functional.ctc_loss(columns, labels, *lengths, reduction="none")
            stats.losses.append(losses.detach())
            return losses

        return {"network": network, "step": step, "stats": stats}

    def fit(self, classifier, dataset, options):
        return None

    def score(self, classifier, dataset, options, valid):
        right = dataset.test.truths == texts_read(classifier.member.network.eval(), dataset.test.images)
        return Scores({"test": {"accuracy": float(right.mean())}}, dataset.test.images, lambda *arguments: None)


@pytest.fixture
def options(mnist, tmp_path, monkeypatch):
    """Numbers of one and of two digits."""
    digits = mnist.train[mnist.train.labels < 3][:2400]
    left, right = digits[:1200], digits[1200:]
    is_short = np.arange(1200) % 4 == 0
    images = np.concatenate([left.images, right.images.numpy() * ~is_short[:, None, None]], axis=2)
    texts = left.truths + np.where(is_short, "", right.truths)
    names, labels = np.unique(texts.astype(str), return_inverse=True)
    np.savez(tmp_path / "numbers.npz", images=images, labels=labels, class_names=names)
    monkeypatch.setitem(APPLICATIONS, "resize", ("edl.data.form:Form", f"{__name__}:Lines"))
    data = {"dataset": tmp_path / "numbers.npz", "balance": False}
    return data | {"epochs": 4, "train_batch_size": 32, "outputs_to_evidence": "exp", "device": "cpu"}


@POSIX_ONLY
def test_a_reader_of_texts_trains_resumes_and_opens(options, tmp_path, monkeypatch):
    whole = edl.train(options, out=tmp_path / "whole")
    assert results_of(whole)["test"]["accuracy"] > 0.85
    losses = [line["loss.valid"] for line in metrics_of(whole) if "loss.valid" in line]
    assert len(losses) == 4 and losses[-1] < losses[0]
    test = edl.load_dataset(str(options["dataset"])).test
    right = test.truths == texts_read(open_model(whole).member.network, test.images)
    assert right.mean() == results_of(whole)["test"]["accuracy"]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Lines, "stop_at_step", 40)
        edl.train(options, out=tmp_path / "stopped")
    assert same_weights(whole, edl.train(resume=tmp_path / "stopped"))

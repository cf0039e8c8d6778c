"""`edl.wrap`, and torch Datasets wherever a set is taken."""

import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import Dataset, Subset, TensorDataset
from torchvision import transforms

import edl
from edl.runs.folder import RunFolder
from tests.helpers import TINY_RUN, assert_onnx_agrees, real_reports, results_of

NETWORK = """
import edl
from torch import nn

@edl.register("model")
def unrelated(shape):
    return nn.Flatten()

@edl.register("model")
def mine(shape):
    hidden = [nn.Linear(784, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 10))
"""
NORMALISE = transforms.Normalize((0.3,), (0.2,))


class Digits(Dataset):
    def __init__(self, part, *steps):
        self.part, self.transform = part, transforms.Compose([transforms.ToTensor(), *steps])

    def __len__(self):
        return len(self.part)

    def __getitem__(self, index):
        return self.transform(self.part.images[index].numpy()), int(self.part.labels[index])


def tensors_of(dataset):
    return torch.stack([dataset[index][0] for index in range(len(dataset))])


@pytest.fixture(scope="module")
def network(mnist):
    """Left in training mode, as people leave theirs."""
    torch.manual_seed(0)
    layers = [nn.Flatten(), nn.Linear(784, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 10)]
    network = nn.Sequential(*layers)
    optimizer, part = torch.optim.Adam(network.parameters(), 0.01), mnist.train[:12_800]
    for images, labels in zip(part.images.split(128), part.labels.split(128), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(NORMALISE(images[:, None] / 255)), labels).backward()
        optimizer.step()
    return network


@real_reports()
def test_a_softmax_network_becomes_a_run_and_its_predictions_do_not_change(cli, network, mnist, forget_parts, tmp_path):
    weights = copy.deepcopy(network.state_dict())
    run = edl.wrap(network, Digits(mnist.test[:1000], NORMALISE), out=tmp_path / "run")
    assert network.training and all(value.equal(weights[name]) for name, value in network.state_dict().items())
    results = results_of(run)
    assert results["valid"]["images"] == results["test"]["images"] == 500 and results["valid"]["coverage"] == 0.95
    assert results["threshold"] == pytest.approx(0.5, abs=0.02) and "Coverage" in (run / "report.html").read_text()

    new = mnist.test[1000:2000]
    logits = copy.deepcopy(network).eval()(tensors_of(Digits(new, NORMALISE))).detach()
    answers = edl.load(run).predict(new.images)
    assert answers.label.equal(logits.argmax(1)) and answers.probabilities.allclose(logits.softmax(1), atol=1e-5)
    assert (answers.score + logits.logsumexp(1)).std() < 1e-4  # the energy score, but for a constant

    turned = TensorDataset(new.images[:100].transpose(1, 2))
    scored = edl.evaluate(run, turned, test=Digits(new, NORMALISE), quick=True)
    assert scored["test"]["accuracy"] == (logits.argmax(1) == new.labels).double().mean()
    scores = torch.cat([answers.score, edl.load(run).predict(turned.tensors[0]).score])
    (ood,) = (metrics for name, metrics in scored["unfamiliar"].items() if name.startswith("TensorDataset-"))
    assert ood["auroc"] == pytest.approx(roc_auc_score([0] * 1000 + [1] * 100, scores))
    calibrated = edl.calibrate(run, Digits(new, NORMALISE), risk=0.05, out=tmp_path / "calibrated")
    assert edl.load(calibrated).predict(new.images).label.equal(answers.label)
    assert "risk" in results_of(calibrated)["promises"]

    forget_parts()
    np.save(few := tmp_path / "few.npy", new.images[:5])
    status, _, err = cli("predict", calibrated, few)
    assert status == 2 and "your Sequential" in err and "--code" in err
    (code := tmp_path / "mine.py").write_text(NETWORK.replace("nn.ReLU", "nn.Tanh"))
    assert "does not fit" in cli("predict", calibrated, few, "--code", code).err
    code.write_text(NETWORK)
    assert "trained elsewhere" in cli("predict", calibrated, few, "--explain", "--code", code).err
    assert cli("evaluate", run, "--quick", "--code", code).status == 0
    assert results_of(run)["test"]["accuracy"] == results["test"]["accuracy"]
    assert_onnx_agrees(cli, calibrated, new.images[:20], "--code", code)
    for words in (["--resume", run], [f"init={run}", "dataset=mnist"]):
        assert "wrapped network" in cli("train", *words, "--code", code).err


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [lambda image: 255 * image],
        [lambda image: 2 * image - 1],
        [lambda image: 255 * image, transforms.Normalize((33.0,), (78.0,))],
        [transforms.Compose([lambda image: image.expand(3, -1, -1), transforms.Normalize((0.4, 0.5, 0.6), (1, 2, 3))])],
        [transforms.Resize((70, 90), transforms.InterpolationMode.NEAREST), NORMALISE],
    ],
    ids=["0 to 1", "0 to 255", "undeclared", "normalised bytes", "colour", "large and oblong"],
)
def test_the_network_gets_its_inputs_as_the_dataset_gave_them(mnist, tmp_path, steps):
    held_out = Digits(mnist.test[:100], *steps)
    tensors = tensors_of(held_out)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(tensors[0].numel(), 10))
    run = edl.wrap(network, held_out, out=tmp_path)
    raw = tensors_of(Digits(mnist.test[:100], *steps[: tensors.shape[-1] > 28]))
    assert edl.load(run).predict(raw).probabilities.allclose(network(tensors).softmax(1), atol=1e-3)
    assert edl.evaluate(run, quick=True)["test"]["nll"] == pytest.approx(results_of(run)["test"]["nll"])
    assert results_of(run)["warnings"][0].endswith("that the network was trained with.")


@pytest.mark.parametrize(
    ("last", "steps", "count", "words"),
    [
        (nn.Softmax(1), [NORMALISE], 100, "are probabilities.*without its final softmax"),
        (nn.LogSoftmax(1), [NORMALISE], 100, "log-probabilities.*without its final log_softmax"),
        (nn.Linear(10, 64), [NORMALISE], 100, "64 outputs, but held_out has 10 classes"),
        (nn.Linear(10, 3), [NORMALISE], 100, "3 outputs, but held_out has 10 classes"),
        (nn.Unflatten(1, (10, 1)), [NORMALISE], 100, r"gives \[100, 10, 1\].*logits \[N, K\]"),
        (nn.Identity(), [transforms.Resize(20)], 100, r"RuntimeError.*shape \[100, 1, 20, 20\]"),
        (nn.Identity(), [transforms.ToPILImage()], 100, "not a tensor"),
        (nn.Identity(), [lambda image: image - image.mean()], 100, "not those of normalised pixels"),
        (nn.Identity(), [lambda image: image / 1000, transforms.Normalize(3e-4, 2e-4)], 100, "rounding them changes"),
        (nn.Identity(), [NORMALISE], 0, "empty"),
    ],
)
def test_what_cannot_be_wrapped_is_refused_with_the_cure(network, mnist, tmp_path, last, steps, count, words):
    with pytest.raises(edl.UserError, match=words):
        edl.wrap(nn.Sequential(network, last), Digits(mnist.test[:count], *steps), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_outputs_keep_their_classes_when_held_out_lacks_some(network, mnist, tmp_path):
    held_out = Digits(mnist.test[:300], NORMALISE)
    held_out.classes = list("jihgfedcba")
    run = edl.wrap(network, Subset(held_out, (held_out.part.labels % 2 == 0).nonzero()[:, 0].tolist()), out=tmp_path)
    assert edl.load(run).class_names == held_out.classes and edl.evaluate(run, quick=True)["test"]["accuracy"] > 0.85


def test_a_pair_of_datasets_is_the_training_and_the_test_set(mnist, tmp_path):
    train, test = Digits(mnist.train[:400], NORMALISE), Digits(mnist.test[:90])
    run = edl.train(TINY_RUN | {"dataset": (train, test)}, out=tmp_path)
    found = edl.load_dataset(RunFolder(run).read_options().dataset)
    assert found.test.images.equal(test.part.images) and found.test.labels.equal(test.part.labels)
    assert len(found.train) + len(found.valid) == 400 and results_of(run)["test"]["images"] == 90
    train.classes, test.classes = list("abcdefghij"), list("jihgfedcba")
    with pytest.raises(edl.UserError, match="different `classes`"):
        edl.load_dataset((train, test))

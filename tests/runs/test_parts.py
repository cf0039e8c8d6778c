"""A user's own network, loss, evidence function, statistic and Dataset."""

import signal

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision import datasets, transforms

import edl
from edl.data.catalogue import DATASETS
from edl.data.formats.idx import idx_bytes
from edl.runs.folder import RunFolder
from tests.helpers import assert_onnx_agrees, assignments, metrics_of, results_of, same_weights

PARTS = """
import torch
from torch import nn

import edl


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(channels, 8, 4, 2), nn.BatchNorm2d(8)).requires_grad_(False)
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.dense, self.unused = nn.Linear(8 * 6 * 6, 48), nn.Linear(2, 2)

    def forward(self, images):
        maps = self.stem(images).relu()
        maps = nn.functional.max_pool2d(maps + self.block(maps), 2)
        return self.dense(maps.view(maps.size(0), -1)).relu()


@edl.register("model")
def residual(shape):
    return Residual(shape[0])


@edl.register("outputs_to_evidence")
def squared(outputs):
    return outputs.square()


@edl.register("loss_func")
def surprise(opinion, target):
    return -(target * opinion.probability).sum(-1).log()


@edl.register("statistic")
def true_probability(opinion, target):
    return (target * opinion.probability).sum(-1)
"""
OWN = {"model": "residual", "outputs_to_evidence": "squared", "loss_func": "surprise", "dropout": 0, "calibrate": True}


@pytest.fixture
def code(tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    return ["--code", tmp_path / "parts.py"]


@pytest.fixture
def train(cli, code, small_data, tmp_path):
    def run(name, **options):
        options = OWN | {"dataset": small_data, "epochs": 6, "train_batch_size": 32, "device": "cpu"} | options
        return cli("train", *code, *assignments(options), "--out", tmp_path / name)

    return run


def test_own_parts_train_predict_pool_and_export(cli, code, train, mnist, tmp_path):
    for seed in (0, 1):
        outcome = train(f"runs/{seed}", density="daedl", seed=seed)
        assert outcome.status == 0 and f"--code {code[1]}" in outcome.out, outcome.err
    run, last = tmp_path / "runs" / "0", metrics_of(tmp_path / "runs" / "0")[-1]
    assert results_of(run)["test"]["accuracy"] > 0.7
    assert 0.5 < last["true_probability.valid"] < last["true_probability.train"] < 1
    weights = load_file(run / "model.safetensors")
    assert not weights["members.0.network.features.stem.1.running_mean"].any()
    torch.manual_seed(0)
    assert weights["members.0.network.features.stem.0.weight"].equal(nn.Conv2d(1, 8, 4, 2).weight)
    assert cli("ensemble", tmp_path / "runs", "--out", tmp_path / "both", *code).status == 0
    assert_onnx_agrees(cli, tmp_path / "both", mnist.test.images[:50], *code)


def test_own_parts_resume_and_are_never_imported_or_replaced_quietly(
    cli, code, train, forget_parts, small_data, tmp_path
):
    train("whole", density="distance", epochs=3)
    assert results_of(tmp_path / "whole")["test"]["accuracy"] > 0.7
    calls = iter(range(12))

    @edl.register("statistic")
    def interrupting(opinion, target):
        if next(calls, None) == 11:
            signal.raise_signal(signal.SIGINT)
        return opinion.strength

    assert train("broken", density="distance", epochs=3).status == 130
    for command in (["train", "--resume", tmp_path / "broken"], ["predict", tmp_path / "whole", small_data]):
        forget_parts()
        status, _, err = cli(*command)
        assert status == 2 and "'residual'" in err and "--code" in err
        assert cli(*command, *code).status == 0
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    for old, new in (("maps + self.block", "maps - self.block"), ("square()", "abs()"), ("6, 48", "6, 40")):
        code[1].write_text(PARTS.replace(old, new))
        status, _, err = cli("predict", tmp_path / "whole", small_data, *code)
        assert status == 2 and "code that it was trained with" in err


def test_a_sweep_hands_the_code_to_its_runs(cli, code, small_data, tmp_path):
    status, out, err = cli(
        "sweep", *code, "model=residual", f"dataset={small_data}", "epochs=1", "--out", tmp_path / "s"
    )
    assert status == 0 and "Accuracy" in out, err


def test_a_module_and_functions_are_taken_as_they_are(small_data, tmp_path):
    module = nn.Sequential(nn.Flatten(), nn.LazyLinear(64), nn.ReLU())
    options = {"model": module, "outputs_to_evidence": nn.functional.softplus, "density": "daedl", "dropout": 0}
    options |= {"loss_func": lambda opinion, target: (target - opinion.probability).abs().sum(-1)}
    run = edl.train(options | {"dataset": small_data, "epochs": 4, "train_batch_size": 32}, out=tmp_path)
    assert results_of(run)["test"]["accuracy"] > 0.6 and module[1].has_uninitialized_params()
    assert RunFolder(run).read_options().model.startswith("Sequential_") and len(edl.load(run).class_names) == 10


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": lambda shape: nn.Conv2d(1, 4, 3)}, r"gives \[3, 4, 26, 26\] for N = 3, where \[3, D\] is expected"),
        ({"model": lambda shape: [nn.Flatten()]}, "returns a list.*nn.Module"),
        ({"model": lambda shape: nn.Conv2d(3, 4, 3)}, r"RuntimeError.*shape \(1, 28, 28\)"),
        ({"model": lambda: nn.Flatten()}, "TypeError"),
        ({"loss_func": lambda opinion, target: opinion.strength.mean()}, r"gives \[\] for N = 11, where \[11\]"),
        ({"loss_func": lambda opinion, target: opinion.alpha.sum(0)}, r"gives \[10\]"),
        ({"loss_func": lambda opinion, target: opinion.strength.detach()}, "no gradient"),
        ({"loss_func": lambda opinion, target: opinion.alfa}, r"line \d+ of test_parts.py"),
        ({"loss_func": edl.SquaredErrorBayesRisk()}, "an Opinion and a one-hot target"),
        ({"outputs_to_evidence": torch.tanh}, "negative"),
        ({"outputs_to_evidence": lambda outputs: outputs.exp().sum(-1)}, r"\[11, 10\] is expected"),
        ({"dataset": iter([])}, "needs a length"),
        ({"dataset": [(torch.randn(1, 28, 28), 0)]}, "not normalised"),
    ],
)
def test_a_wrong_part_is_refused_before_training(small_data, tmp_path, options, words):
    with pytest.raises(edl.UserError, match=words):
        edl.train({"dataset": small_data} | options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("import edl\n1 / 0", "line 2 of parts.py (ZeroDivisionError"),
        ("def f(:", "SyntaxError"),
        ("import edl\n@edl.register('loss')\ndef f(): ...", "Did you mean loss_func?"),
        ("import edl\n@edl.register\ndef f(): ...", '@edl.register("KIND")'),
        ("import edl\n@edl.register('model')\ndef lenet(shape): ...", "Rename it"),
        ("import edl\n@edl.register('statistic')\ndef f(opinion, target): return 1", "statistic f gives a int"),
    ],
)
def test_a_faulty_file_of_code_is_explained(cli, code, small_data, tmp_path, text, words):
    code[1].write_text(text)
    status, _, err = cli("train", *code, f"dataset={small_data}", "--out", tmp_path / "run")
    assert status == 2 and words in err


def dataset_of(options, tmp_path):
    run = edl.train(options | {"epochs": 1}, out=tmp_path)
    return edl.load_dataset(RunFolder(run).read_options().dataset)


def test_torch_datasets_give_what_their_file_gives(mnist, small_data, tmp_path):
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    part = mnist.train[:1000]
    for split in ("train", "test"):
        for name, values in zip(DATASETS["mnist"].files(split), (part.images, part.labels), strict=True):
            (raw / name).write_bytes(idx_bytes(values.numpy()))
    normalised = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
    expected = edl.load_dataset(str(small_data))
    for number, dataset in enumerate(
        [
            datasets.MNIST(tmp_path),
            torch.utils.data.Subset(datasets.MNIST(tmp_path, transform=normalised), range(1000)),
            torch.utils.data.TensorDataset(part.images[:, None] / 255, part.labels),
        ]
    ):
        found = dataset_of({"dataset": dataset}, tmp_path / str(number))
        assert (found.fingerprint(), found.class_names) == (expected.fingerprint(), expected.class_names)


def test_a_dataset_keeps_its_class_order_and_may_mix_sizes(tmp_path):
    class Colours(torch.utils.data.Dataset):
        classes = ("red", "blue")

        def __len__(self):
            return 20

        def __getitem__(self, index):
            return Image.new(
                "RGB", (20 + index, 30), (255 - index, 0, 0) if index % 2 == 0 else (0, 0, 255 - index)
            ), index % 2

    found = dataset_of({"dataset": Colours()}, tmp_path)
    assert found.class_names == ["red", "blue"]
    assert (found.train.images[..., 0].flatten(1).amax(1) > 200).tolist() == (found.train.labels == 0).tolist()

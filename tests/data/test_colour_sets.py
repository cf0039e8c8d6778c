"""CIFAR and SVHN from a local mirror. Its files have the published layout, and hold tinted MNIST digits."""

import hashlib
import io
import pickle
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from torch import nn
from torchvision import datasets

import edl
from edl.data.augment import shifted
from edl.runs.folder import RunFolder
from tests.helpers import assert_onnx_agrees, real_reports, results_of, serving

CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
SHORT = ["epochs=1", "train_samples=40", "valid_samples=20", "device=cpu"]


def md5(content):
    return hashlib.md5(content).hexdigest()


def tinted(part):
    return np.pad(part.images.numpy(), [(0, 0), (2, 2), (2, 2)])[..., None] // np.uint8([1, 2, 3])


def cifar_archive(published, part, class_names, label_key, monkeypatch):
    names = [name for name, _ in published.train_list + published.test_list]
    files = {published.meta["filename"]: pickle.dumps({published.meta["key"]: class_names}, 2)}
    for number, name in enumerate(names):
        batch = part[number :: len(names)]
        planes = tinted(batch).transpose(0, 3, 1, 2).reshape(len(batch), -1)
        files[name] = pickle.dumps({"data": planes, label_key: batch.labels.tolist()}, 2)
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{published.base_folder}/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    for listing in ("train_list", "test_list"):
        monkeypatch.setattr(published, listing, [[name, md5(files[name])] for name, _ in getattr(published, listing)])
    monkeypatch.setitem(published.meta, "md5", md5(files[published.meta["filename"]]))
    monkeypatch.setattr(published, "tgz_md5", md5(content.getvalue()))
    return {published.filename: content.getvalue()}


@pytest.fixture
def mirror(mnist, monkeypatch, tmp_path):
    """The mirror's files by name. torchvision's checksums are replaced by theirs."""
    files = cifar_archive(datasets.CIFAR10, mnist.train[:360], CIFAR10_CLASSES, "labels", monkeypatch)
    hundred = [f"class{number}" for number in range(100)]
    files |= cifar_archive(datasets.CIFAR100, mnist.test[:80], hundred, "fine_labels", monkeypatch)
    for split, part in (("train", mnist.valid[:60]), ("test", mnist.valid[60:90])):
        labels = np.where(part.labels == 0, 10, part.labels)[:, None]
        savemat(content := io.BytesIO(), {"X": np.moveaxis(tinted(part), 0, -1), "y": labels})
        url, name, _ = datasets.SVHN.split_list[split]
        files[name] = content.getvalue()
        monkeypatch.setitem(datasets.SVHN.split_list, split, [url, name, md5(files[name])])
    with serving(lambda request: (200, files[request.path[1:]]) if request.path[1:] in files else (404, b"")) as url:
        monkeypatch.setenv("EDL_MIRRORS", url)
        monkeypatch.setenv("EDL_DATA", str(tmp_path / "data"))
        monkeypatch.chdir(tmp_path)
        yield files


def test_each_set_is_downloaded_once_and_read_as_torchvision_reads_it(mirror, tmp_path):
    first = {name: edl.load_dataset(name) for name in ("cifar10", "cifar100", "svhn")}
    mirror.clear()
    for name, kind in (("cifar10", datasets.CIFAR10), ("cifar100", datasets.CIFAR100)):
        theirs, ours = kind(tmp_path / "data", train=False), edl.load_dataset(name)
        assert np.array_equal(ours.test.images, theirs.data) and ours.test.labels.tolist() == theirs.targets
        assert ours.class_names == theirs.classes and ours.fingerprint() == first[name].fingerprint()
        assert len(ours.train) + len(ours.valid) == len(kind(tmp_path / "data"))
    theirs, ours = datasets.SVHN(tmp_path / "data", "test"), edl.load_dataset("svhn", tmp_path / "data").test
    assert np.array_equal(ours.images.permute(0, 3, 1, 2), theirs.data) and np.array_equal(ours.labels, theirs.labels)


def test_nothing_is_unpickled_before_its_checksum_matches(cli, mirror, monkeypatch, tmp_path):
    good, name = edl.load_dataset("cifar10").fingerprint(), datasets.CIFAR10.filename
    archive = mirror[name]
    (tmp_path / "data" / "cifar-10-batches-py" / "data_batch_1").write_bytes(pickle.dumps({"data": 0}))
    mirror[name] = archive[:-9]
    with monkeypatch.context() as patch:
        patch.setattr("edl.data.loading.colour_sets.ArraysOnly", lambda *_, **__: pytest.fail("it was unpickled"))
        status, _, err = cli("train", "dataset=cifar10", "--out", "run")
    assert status == 2 and "does not match its checksum" in err and "by hand" in err and not (tmp_path / "run").exists()
    (tmp_path / "data" / name).write_bytes(archive)
    assert edl.load_dataset("cifar10").fingerprint() == good


def test_a_cifar10_run_ignores_mirroring_and_is_scored_against_cifar100_and_svhn(cli, mirror, monkeypatch):
    monkeypatch.setattr("edl.evaluation.ood_sets.NOISE_IMAGES", 10)
    assert cli("train", "--config", "cifar10", *SHORT, "views=2", "--out", "run").status == 0
    out = cli("evaluate", "run", "--quick").out
    sizes = {name: each["images"] for name, each in results_of("run")["unfamiliar"].items()}
    assert sizes == {"cifar100": 40, "svhn": 30, "noise": 10} and "CIFAR-100" in out and "AUPR-In" in out
    images, predict = edl.load_dataset("cifar10").test.images[:8], edl.load("run").predict
    assert predict(images).evidence.allclose(predict(images.flip(2)).evidence, rtol=1e-4)
    assert_onnx_agrees(cli, "run", images, tolerance=1e-3)


@real_reports()
def test_cifar5_plots_the_entropy_of_the_unseen_classes_in_one_command(cli, mirror, tmp_path):
    status, out, _ = cli("train", "--config", "cifar5", *SHORT, "--out", "run")
    results = results_of("run")
    assert status == 0 and "Left-out classes" in out and list(results["classes"]) == CIFAR10_CLASSES[5:]
    assert results["test"]["images"] + results["unfamiliar"]["left_out_classes"]["images"] == 60
    assert Image.open(tmp_path / "run" / "figures" / "entropy_cdf.png").width > 300


@pytest.mark.parametrize(("name", "parameters"), [("resnet18", 11_173_962), ("vgg16", 14_728_266)])
def test_the_usual_networks_have_their_published_size(cli, mirror, name, parameters):
    assert cli("train", "dataset=cifar10", f"model={name}", *SHORT, "optimizer.optimizer=Adam", "--out=run").status == 0
    network = edl.load("run").model.member.network
    folded = 2 * 4224 if name == "vgg16" else 0  # the batch norms of a plain chain of layers
    assert sum(each.numel() for each in network.parameters()) == parameters - folded


def test_a_users_own_resnet18_and_own_folder_keep_their_meaning(cli, mirror, mnist, forget_parts, tmp_path):
    for number in range(40):
        (folder := tmp_path / "cifar10" / ("odd" if number % 2 else "even")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(mnist.test.images[number].numpy()).save(folder / f"{number}.png")

    @edl.register("model")
    def resnet18(shape):
        return nn.Flatten()

    run = edl.train({"dataset": "cifar10", "model": "resnet18", "epochs": 1}, out="own")
    assert edl.load(run).class_names == ["even", "odd"] and edl.load(run).model.member.network.n_features == 784
    forget_parts()
    with pytest.raises(edl.UserError, match=r"'resnet18'.*--code"):
        edl.load(run)
    assert cli("train", "--config", "cifar10", "model=lenet", *SHORT, "--out", "named").status == 0
    assert RunFolder("named").read_options().dataset == "cifar10" and len(edl.load("named").class_names) == 10


def test_flip_shows_each_image_both_ways_in_two_epochs(small_data, tmp_path):
    seen = []

    class Watcher(nn.Flatten):
        def forward(self, images):
            if self.training:
                seen.extend((255 * images[:, 0]).round().byte())
            return super().forward(images)

    options = {"dataset": small_data, "train_samples": 50, "epochs": 2, "flip": True, "normalise": False}
    edl.train(options | {"model": lambda shape: Watcher(), "device": "cpu"}, out=tmp_path)
    images = edl.load_dataset(str(small_data), train_samples=50).train.images
    plain, mirrored = ({image.numpy().tobytes() for image in each} for each in (images, images.flip(2)))
    shown = [image.numpy().tobytes() for image in seen]
    assert set(shown) == plain | mirrored and 10 < len(plain.intersection(shown[:50])) < 40


def test_shift_is_a_random_crop_of_the_padded_image():
    torch.manual_seed(0)
    image = torch.rand(3, 6, 8)
    padded = np.pad(image, [(0, 0), (2, 2), (2, 2)], "reflect")
    crops = {padded[:, top : top + 6, left : left + 8].tobytes() for top in range(5) for left in range(5)}
    assert {each.numpy().tobytes() for each in shifted(image.expand(400, -1, -1, -1), 2)} == crops

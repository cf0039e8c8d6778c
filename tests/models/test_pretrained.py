import csv
import io
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from sklearn.linear_model import LogisticRegressionCV
from sklearn.neighbors import NearestNeighbors

import edl
from edl.api import checked_options
from edl.data.images import ImageSet
from edl.data.spool import Spooled
from edl.errors import UserError
from edl.models.density import NeighbourDiscount
from edl.models.pretrained.backbones import Backbone
from edl.models.pretrained.hub import fetch_backbone
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier
from edl.runs.run_data import reopen_dataset
from edl.workflows.sweep import plan_sweep
from tests.helpers import ROOT, assignments, metrics_of, real_reports, results_of, same_weights
from tests.stored_data import write_npz_with_validation

RELEASED = ROOT / "tests" / "stored" / "version_2" / "photos"
TINY = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}


def crops(photo, count, seed):
    """Parts of one of scikit-learn's two real photos, in several sizes."""
    rng, whole = np.random.default_rng(seed), Image.fromarray(load_sample_images().images[photo])
    corners = rng.integers([80, 40, 400, 300], [200, 120, 560, 420], (count, 4))
    return [whole.crop(tuple(box)).reduce(3) for box in corners]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for photo, name in enumerate(["temple", "flower"]):
        (folder / name).mkdir()
        for number, image in enumerate(crops(photo, 20, 0)):
            image.save(folder / name / f"{number:02}.jpg")
    return folder


def published(kind, folder):
    """A tiny backbone with random weights, saved by its makers' library; and their own way from images to features."""
    import timm
    import transformers as t

    torch.manual_seed(0)
    if kind == "timm":
        model = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 48, 48), "crop_pct": 0.8})
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        model.eval().reset_classifier(0)
        return lambda originals: model(torch.stack([transform(each) for each in originals]))
    cropping = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
    model, processor, features = {
        "dinov2": lambda: (t.Dinov2Model(t.Dinov2Config(**TINY)), t.BitImageProcessor(**cropping), lambda m, x: m(x).pooler_output),
        "vit": lambda: (t.ViTForImageClassification(t.ViTConfig(**TINY, intermediate_size=8)), t.ViTImageProcessor(size=32), lambda m, x: m.vit(x)[0][:, 0]),
        "resnet": lambda: (t.ResNetForImageClassification(t.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1])), t.ConvNextImageProcessor(size=32), lambda m, x: m.resnet(x).pooler_output.flatten(1)),
        "clip": lambda: (t.CLIPModel(t.CLIPConfig(vision_config=TINY, text_config=TINY | {"vocab_size": 9})), t.CLIPImageProcessor(**cropping), lambda m, x: m.vision_model(x).pooler_output),
    }[kind]()  # fmt: skip
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return lambda originals: features(model, processor(originals, return_tensors="pt").pixel_values)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    published("dinov2", folder := tmp_path_factory.mktemp("backbone"))
    return folder


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    import huggingface_hub.constants  # noqa: F401 (it settles its own cache as it loads)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def short(photos, backbone):
    return {"dataset": photos, "model": backbone, "epochs": 8, "train_batch_size": 8, "device": "cpu"}


@pytest.fixture
def passes(monkeypatch):
    """How many images go through a backbone, beside the ramp that probes it."""
    counts, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone,
        "forward",
        lambda self, images: (
            counts.append(len(images) * bool(images.flatten().diff().min() < 0)) or forward(self, images)
        ),
    )
    return counts


@pytest.mark.parametrize("kind", ["dinov2", "vit", "resnet", "clip", "timm"])
@torch.no_grad()
def test_features_are_those_that_the_makers_compute(kind, tmp_path):
    theirs, found = published(kind, tmp_path), fetch_backbone(str(tmp_path))
    originals = [*crops(0, 3, 1), crops(1, 1, 1)[0].rotate(90, expand=True)]
    images = torch.from_numpy(np.stack([found.preprocessing.apply(each).image for each in originals])) / 255
    images = (images - torch.tensor(found.mean)) / torch.tensor(found.deviation)
    ours = found.layers((3, *found.preprocessing.shape[:2]))(images.permute(0, 3, 1, 2))
    torch.testing.assert_close(ours, torch.nn.functional.normalize(theirs(originals)), atol=0.015, rtol=0)


def test_a_real_backbone_learns_from_ten_photos_a_class_and_refuses_other_things(cli, photos, mnist, tmp_path):
    few = shutil.copytree(photos, tmp_path / "few", ignore=shutil.ignore_patterns("1?.jpg"))
    status, _, err = cli(
        "train", "--config", "photos", f"dataset={few}", "image_size=112", "epochs=60", "--out", tmp_path / "run"
    )
    assert status == 0 and "--config photos" not in err, err
    model = edl.load(tmp_path / "run")
    known, strange = model.predict(crops(1, 4, 1) + crops(0, 4, 1)), model.predict(mnist.test.images[:4])
    assert [model.class_names[label] for label in known.label] == ["flower"] * 4 + ["temple"] * 4
    assert known.uncertainty.median() < 0.1 and strange.uncertainty.min() > 0.9 and strange.unknown.all()
    torch.testing.assert_close(known.belief.sum(1) + known.uncertainty, torch.ones(8))


def test_a_new_run_sees_the_whole_frame_and_a_released_one_keeps_its_crop(short, tmp_path):
    plain = crops(0, 1, 3)[0]
    marked = plain.copy()
    marked.paste("red", (0, 0, plain.width // 30, plain.height))
    for run, sees_it in [(edl.train(short, config="photos", out=tmp_path / "run"), True), (RELEASED, False)]:
        first, second = (open_classifier(run).preprocessing.apply(image).image for image in (plain, marked))
        assert (first != second).any() == sees_it


def test_the_head_is_as_good_as_a_logistic_one_and_refuses_the_ambiguous(backbone, mnist, tmp_path):
    """A random backbone makes a hard set of digits."""
    chosen = mnist.train[torch.isin(mnist.train.labels, torch.tensor([0, 1, 7]))][:900]
    images, labels = chosen.images.numpy(), chosen.labels.numpy()
    np.savez(tmp_path / "a.npz", x_train=images[:300], y_train=labels[:300], x_test=images[300:], y_test=labels[300:])
    run = edl.train({"dataset": tmp_path / "a.npz", "model": backbone}, config="photos", out=tmp_path / "run")
    model, data = open_classifier(run), reopen_dataset(RunFolder(run), None)
    known = ImageSet.join([data.train, data.valid])
    features = model.member.network.all_features
    peer = LogisticRegressionCV(Cs=np.logspace(0, 3, 7), scoring="neg_log_loss").fit(
        features(known.images), known.labels
    )
    answers = model.predict(data.test.images)
    wrong = (answers.label != data.test.labels).double()
    assert 0.03 < wrong.mean() < 1 - peer.score(features(data.test.images), data.test.labels) + 0.02
    assert answers.unknown.double().mean() < 0.35 and wrong[~answers.unknown].mean() < 0.7 * wrong.mean()
    assert "ambiguous" in answers.reason and len(model.valid_uncertainty) == 300


def test_a_class_that_is_added_from_ten_photos_is_answered(short, mnist, short_fine_tuning, tmp_path):
    run = edl.train(short, config="photos", out=tmp_path / "run")
    zeros = [Image.fromarray(each.numpy()) for each in mnist.test.images[mnist.test.labels == 0][:40]]
    (tmp_path / "new" / "zero").mkdir(parents=True)
    for number, image in enumerate(zeros[:10]):
        image.save(tmp_path / "new" / "zero" / f"{number}.png")
    model = edl.load(edl.train({"init": run, "dataset": tmp_path / "new", "epochs": 1}, out=tmp_path / "added"))
    answers = model.predict(zeros[10:])
    assert (~answers.unknown & (answers.label == model.class_names.index("zero"))).double().mean() >= 0.75


def test_each_image_passes_the_backbone_once_in_all_runs(cli, short, passes, tmp_path):
    first = edl.train(short, config="photos", out=tmp_path / "first")
    assert sum(passes) == 40 and {"u.succ.valid", "kl_div_loss.train"} <= set(metrics_of(first)[-1])
    renamed = shutil.copytree(short["dataset"], tmp_path / "renamed")
    assert same_weights(first, edl.train(short | {"dataset": renamed}, config="photos", out=tmp_path / "second"))
    assert sum(passes) == 40
    assert all("head." in name for name in load_file(first / "checkpoint.safetensors"))

    (cache,) = (tmp_path / "cache" / "edl" / "features").iterdir()
    with closing(sqlite3.connect(cache)) as rows, rows:
        rows.execute("UPDATE features SET numbers = zeroblob(96) WHERE rowid <= 3")
    edl.evaluate(first, test=renamed, quick=True)
    assert sum(passes) == 40 + 3 + 24  # and the noise
    with closing(sqlite3.connect(cache)) as rows, rows:  # as when a damaged index leads to another image's row
        rows.execute(
            "UPDATE features SET (numbers, checksum) = (SELECT numbers, checksum FROM features WHERE rowid = 9) WHERE rowid = 8"
        )
    edl.evaluate(first, test=renamed, quick=True)
    assert sum(passes) == 40 + 3 + 24 + 1
    cache.write_bytes(b"damaged" * 999)
    assert "computed anew" in cli("evaluate", first, "--quick").err


def test_a_run_needs_nothing_but_itself(cli, short, short_fine_tuning, tmp_path, monkeypatch):
    options = short | {"model": shutil.copytree(short["model"], tmp_path / "backbone")}
    run = edl.train(options, config="photos", out=tmp_path / "run")
    before, model = edl.load(run).predict(short["dataset"]), (run / "model.safetensors").read_bytes()
    (run / "model.safetensors").unlink()
    assert (edl.train(resume=run) / "model.safetensors").stat().st_size == len(model)
    shutil.rmtree(tmp_path / "backbone"), shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr("edl.runs.pretrained.fetch_backbone", pytest.fail)

    assert edl.load(run).predict(short["dataset"]).evidence.equal(before.evidence)
    with real_reports():
        assert cli("evaluate", run).status == 0
    results, page = results_of(run), (run / "report.html").read_text()
    assert set(results["unfamiliar"]) == {"noise"} and "shifts" in results and not results["skipped"]
    assert not any(word in page for word in ("MNIST", "FGSM", "rotating"))
    assert np.ptp(np.asarray(Image.open(run / "figures" / "most_uncertain.png").convert("RGB")), axis=-1).mean() > 10
    scored = {row["source"]: float(row["uncertainty"]) for row in csv.DictReader((run / "scores.csv").open())}
    for row in json.loads(cli("predict", run, *list(scored)[:5], "--format", "json").out):
        assert row["uncertainty"] == pytest.approx(scored[row["source"]], rel=1e-2)

    for photo, name in enumerate(["temple", "flower"]):
        (tmp_path / "new" / name).mkdir(parents=True)
        for number, image in enumerate(crops(photo, 10, 2)):
            image.save(tmp_path / "new" / name / f"{number}.png")
    Image.new("RGB", (50, 40), "green").save(tmp_path / "new" / "flower" / "blank.png")
    assert (
        "trained or fitted on"
        in cli("calibrate", run, short["dataset"], "--coverage", "0.5", "--out", tmp_path / "x").err
    )
    assert cli("calibrate", run, tmp_path / "new", "--sets", "0.8", "--out", tmp_path / "safe").status == 0
    audit = cli(
        "audit",
        "--config",
        run,
        f"dataset={tmp_path / 'new'}",
        "epochs=5",
        "--format=csv",
        "--html",
        tmp_path / "a.html",
    )
    rows = list(csv.DictReader(io.StringIO(audit.out)))
    assert len(rows) == 21 and [row["no_class"] for row in rows if "blank" in row["source"]] == ["true"]
    adapted = edl.train(
        {"init": run, "dataset": tmp_path / "new", "epochs": 1, "train_batch_size": 512}, out=tmp_path / "adapted"
    )
    assert edl.load(adapted).predict(short["dataset"]).label.equal(before.label)


def test_the_last_run_stands_in_for_a_hub_that_cannot_be_reached(cli, short, tmp_path, monkeypatch):
    cache = tmp_path / "hub" / "models--someone--tiny"
    shutil.copytree(short["model"], cache / "snapshots" / ("a" * 40))
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    options = short | {"model": "someone/tiny"}
    first = edl.train(options, config="photos", out=tmp_path / "first")
    shutil.rmtree(cache)
    assert same_weights(first, edl.train(options, config="photos", out=tmp_path / "second"))
    status, _, err = cli("train", *assignments(short | {"model": "someone/other"}), "--out", tmp_path / "third")
    assert status == 2 and "Connect once" in err and not (tmp_path / "third").exists()


@pytest.mark.parametrize(
    ("kind", "last", "earlier"), [("dinov2", "layer.1.", "layer.0."), ("timm", "layer4.", "layer3.")]
)
def test_unfrozen_trains_the_last_blocks_alone(kind, last, earlier, short, tmp_path):
    published(kind, tmp_path / "backbone")
    options = short | {"model": tmp_path / "backbone", "unfrozen": 1, "epochs": 2, "augment": 0.5, "density": "none"}
    run = edl.train(options, config="photos", out=tmp_path / "run")
    before, after = load_file(tmp_path / "backbone" / "model.safetensors"), load_file(run / "model.safetensors")
    changed = [name for name in before if not after.get(f"backbone.0.{name}", before[name]).equal(before[name])]
    assert any(last in name for name in changed) and not any(earlier in name or "running" in name for name in changed)
    shutil.move(run / "model.safetensors", shutil.copytree(run, tmp_path / "copy") / "model.safetensors")
    assert same_weights(edl.train(resume=run), tmp_path / "copy")
    assert edl.evaluate(run, quick=True)["test"]["nll"] == pytest.approx(results_of(tmp_path / "copy")["test"]["nll"])


def neighbour_discount(known, valid):
    """From features to the logarithm of the factor on their evidence."""
    density = NeighbourDiscount(2, 0, known.shape[1])
    density.fit(known, None, valid)
    return lambda features: density.factors(features).on_evidence[:, 0].log()


def on_sphere(longitudes, latitudes):
    """Unit vectors, from angles in radians."""
    longitudes, latitudes = torch.broadcast_tensors(torch.as_tensor(longitudes), torch.as_tensor(latitudes))
    return torch.stack([longitudes.cos() * latitudes.cos(), longitudes.sin() * latitudes.cos(), latitudes.sin()], 1)


def test_evidence_falls_exponentially_with_scikit_learns_distance_to_three_neighbours():
    torch.manual_seed(0)
    equator = on_sphere(torch.arange(60) * torch.pi / 30, 0.0)  # evenly spaced, so no place is sparser than another
    valid, new = on_sphere(7 * torch.rand(4000), 0.2 * torch.randn(4000)).split([3000, 1000])
    discount = neighbour_discount(equator, valid)
    distances = NearestNeighbors(n_neighbors=3, metric="cosine").fit(equator).kneighbors(new)[0].mean(1)
    is_usual = distances < np.quantile(distances, 0.9)
    assert np.corrcoef(distances[is_usual], discount(new)[is_usual])[0, 1] < -0.99999
    assert discount(new).quantile(0.05) > 0 > discount(new).quantile(0.01)  # only the rarest lose evidence

    outliers = discount(on_sphere(0.0, torch.linspace(0.7, 1.5, 9)))
    assert outliers.max() < -20 and (outliers.diff() < 0).all()  # next to none, yet still in order
    torch.testing.assert_close(discount(5 * new), discount(new), atol=1e-3, rtol=0)
    torch.testing.assert_close(neighbour_discount(equator.repeat(3, 1), valid)(new), discount(new))


def test_a_neighbour_in_a_sparse_place_counts_as_nearer():
    dense, sparse = torch.linspace(-0.1, 0.1, 21), torch.pi + torch.linspace(-1, 1, 21)
    known = on_sphere(torch.cat([dense, sparse]), 0.0)
    discount = neighbour_discount(known, on_sphere(torch.cat([dense, sparse]), 0.3))
    beside_dense, beside_sparse = discount(on_sphere([0, torch.pi], 0.3))
    assert beside_sparse > beside_dense  # though its second and third neighbours are further away


def test_spooled_images_are_chosen_as_a_tensors_are():
    images = torch.randint(256, (9, 4, 5, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    spool = Spooled((4, 5, 3))
    spool.add(images[:4].numpy()), spool[0], spool.add(images[4:].numpy())
    for index in (slice(1, None, 3), slice(0), [8, 0, 0], torch.arange(9) % 2 == 0, torch.tensor([5, 2])):
        assert torch.cat(list(spool[index].split(2))).equal(images[index])


def test_refusals_name_their_cure(cli, short, tmp_path, monkeypatch):
    def refusal(**changes):
        status, _, err = cli("train", "--config", "photos", *assignments(short | changes), "--out", tmp_path / "run")
        assert status == 2 and not (tmp_path / "run").exists(), err
        return err

    def altered(name, **config):
        folder = shutil.copytree(short["model"], tmp_path / name)
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
        return folder

    assert "Check its spelling" in refusal(model="facebook/dinov2-smal") and "Check its spelling" in refusal(
        model="./a/b"
    )
    assert "dataset=PATH" in refusal(dataset="mnist") and "has 2 blocks" in refusal(unfrozen=3)
    assert "for a pretrained backbone" in refusal(model="compact", unfrozen=1)
    assert "never run" in refusal(model=altered("remote", model_type="mine", auto_map={"AutoModel": "mine.Model"}))
    assert "lack encoder.layer.2" in refusal(
        model=altered("deeper", num_hidden_layers=3, out_features=None, out_indices=None)
    )
    pickled = altered("pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    assert "Pickled weights are never read" in refusal(model=pickled)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install ".[photos]"' in refusal()


def test_a_description_cannot_make_a_library_open_a_file(tmp_path):
    published("timm", tmp_path)
    found = fetch_backbone(str(tmp_path)).layers
    found.config["model_args"] = {"checkpoint_path": str(tmp_path / "absent.pth"), "pretrained": True}
    assert found((3, 48, 48)).n_features > 0
    found = replace(found, config=found.config | {"architecture": f"local-dir:{tmp_path}"})
    with pytest.raises(edl.UserError, match="not a model that timm"):
        found((3, 48, 48))


def test_a_small_network_on_photos_points_to_the_preset(cli, photos, tmp_path):
    assert cli("train", f"dataset={photos}", "epochs=1", "--out", tmp_path / "run").err.count("--config photos") == 1


@torch.no_grad()
def test_other_backbones_give_fixed_features_of_their_processors_pixels_or_are_refused(tmp_path):
    import transformers as t

    segformer = t.SegformerConfig(hidden_sizes=[4, 4, 4, 8], num_attention_heads=[1] * 4, depths=[1] * 4)
    masked = t.ViTMAEConfig(**TINY, intermediate_size=8)
    for name, model in [("segformer", t.SegformerModel(segformer)), ("mae", t.ViTMAEModel(masked))]:
        model.save_pretrained(tmp_path / name)
        t.ViTImageProcessor(size=32).save_pretrained(tmp_path / name)
        layers, images = fetch_backbone(str(tmp_path / name)).layers((3, 32, 32)), torch.rand(2, 3, 32, 32)
        assert layers(images).ndim == 2
        torch.testing.assert_close(layers(images), layers(images))
    for kind in ("MobileViT", "EfficientNet", "Levit", "PoolFormer"):
        getattr(t, f"{kind}ImageProcessor")().save_pretrained(tmp_path / "mae")
        with pytest.raises(UserError, match="does more to an image"):
            fetch_backbone(str(tmp_path / "mae"))


def test_sharded_weights_and_a_joint_processor_config_are_read(backbone, tmp_path):
    import transformers as t

    t.AutoModel.from_pretrained(backbone).save_pretrained(tmp_path, max_shard_size="20KB")
    settings = json.loads((backbone / "preprocessor_config.json").read_text())
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    sharded, whole = fetch_backbone(str(tmp_path)), fetch_backbone(str(backbone))
    assert len(list(tmp_path.glob("*.safetensors"))) > 1 and sharded.preprocessing == whole.preprocessing
    torch.testing.assert_close(sharded.layers.weights, whole.layers.weights)


def test_a_sweep_goes_on_although_a_backbone_dropped_an_option(short, tmp_path):
    options = {name: str(value) for name, value in short.items()} | {"augment": "1"}
    (job,) = plan_sweep(options, ["photos"], tmp_path, partial(checked_options, {}))
    edl.train(job.overrides, config="photos", out=job.folder.path)
    assert (
        job.folder.read_options().augment == 0
        and plan_sweep(options, ["photos"], tmp_path, partial(checked_options, {}))[0].folder.is_finished
    )


def test_an_ensemble_sets_its_threshold_on_held_out_photos(cli, backbone, mnist, tmp_path):
    chosen = mnist.train[torch.isin(mnist.train.labels, torch.tensor([0, 1]))][:400]
    images, labels = chosen.images.numpy(), chosen.labels.numpy()
    np.savez(tmp_path / "a.npz", x_train=images[:150], y_train=labels[:150], x_test=images[150:], y_test=labels[150:])
    options = {"dataset": tmp_path / "a.npz", "model": backbone, "epochs": 1}
    runs = [edl.train(options | {"seed": seed}, config="photos", out=tmp_path / str(seed)) for seed in (0, 1)]
    assert cli("ensemble", *runs, "--out", tmp_path / "both").status == 0
    first, second, both = (results_of(run)["test"]["coverage"] for run in (*runs, tmp_path / "both"))
    assert both == pytest.approx((first + second) / 2, abs=0.05)
    for run, member in zip(runs, open_classifier(tmp_path / "both").members, strict=True):
        torch.testing.assert_close(member.network.head.weight, open_classifier(run).member.network.head.weight)
    assert len(open_classifier(tmp_path / "both").valid_uncertainty) == 150


def test_a_users_validation_photos_are_never_fitted_on(backbone, mnist, tmp_path):
    write_npz_with_validation(mnist, tmp_path / "a.npz")
    model = open_classifier(
        edl.train({"dataset": tmp_path / "a.npz", "model": backbone}, config="photos", out=tmp_path / "run")
    )
    assert (len(model.member.density.known), len(model.valid_uncertainty)) == (204, 60)

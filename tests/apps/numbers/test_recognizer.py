"""A pretrained recognizer as a second opinion: Dempster's rule, its files, and the runs that record it."""

import hashlib
import itertools
import math
import shutil
from collections import defaultdict

import numpy as np
import onnx
import pytest
import yaml
from scipy.special import expit, logit

import edl
from edl.apps.numbers import pretrained
from edl.apps.numbers.combination import Discount, Discounts, LabelledOpinions, combined, fitted_discounts
from edl.apps.numbers.regions import Region
from edl.apps.numbers.users_lines import UsersLine
from edl.runs.folder import SHIPPED_RUNS
from tests.apps.numbers.test_never_wrong import ppocr_file
from tests.apps.numbers.test_reader import few_digits, printed, with_odd_sevens  # noqa: F401
from tests.data.test_digit_preprocessing import number, text_of
from tests.helpers import serving

TEXTS = ["1", "17", "71", "4"]


def dempster(first, second):
    """Combine two mass functions over sets, by the definition."""
    masses = defaultdict(float)
    for (one, mass), (other, other_mass) in itertools.product(first.items(), second.items()):
        masses[one & other] += mass * other_mass
    conflict = masses.pop(frozenset(), 0)
    return {focal: mass / (1 - conflict) for focal, mass in masses.items()}, conflict


@pytest.mark.parametrize("seed", range(6))
def test_two_opinions_are_combined_by_dempsters_rule(seed):
    rng = np.random.default_rng(seed)
    opinions = [dict(zip(TEXTS, rng.dirichlet([0.5] * 5).tolist(), strict=False)) for _ in range(2)]
    discounts = [Discount(rng.normal(1), rng.uniform(0, 1)) for _ in range(2)]
    discounted = []
    for beliefs, (offset, slope) in zip(opinions, discounts, strict=True):
        kept = expit(offset + slope * logit(max(beliefs.values())))
        masses = {frozenset([text]): kept * belief for text, belief in beliefs.items()}
        discounted.append(masses | {frozenset([*TEXTS, "any other"]): 1 - sum(masses.values())})
    expected, expected_conflict = dempster(*discounted)
    beliefs, conflict = combined(*opinions, Discounts(*discounts, *discounts))
    assert beliefs == pytest.approx({text: expected[frozenset([text])] for text in TEXTS})
    assert conflict == pytest.approx(expected_conflict)


def test_fitting_discounts_the_recognizer_that_is_wrong():
    prior = Discounts(*[Discount(1, 0.5)] * 4)
    held_out = [LabelledOpinions({"17": 0.8, "11": 0.1}, {"11": 0.9}, "17".__eq__)] * 60
    fitted = fitted_discounts(held_out, prior)
    assert fitted.theirs.kept({"11": 0.9}) < 0.5 < prior.theirs.kept({"11": 0.9})
    assert combined(*held_out[0][:2], fitted)[0]["17"] > 0.65


def test_strong_conflict_makes_the_answer_unknown(monkeypatch):
    reader = edl.load("numbers", recognizer=ppocr_file())
    assert not reader.read(printed("3058"))[0].unknown
    monkeypatch.setattr(type(reader.second_opinion), "beliefs", lambda *arguments: {"3059": 0.999})
    assert reader.read(printed("3058"))[0].reason == "ambiguous"


@pytest.fixture(scope="module")
def as_published(tmp_path_factory):
    """A folder in the hub's layout, where the alphabet is in the settings and not in the model."""
    folder, model = tmp_path_factory.mktemp("recognizer"), onnx.load(ppocr_file())
    characters = {each.key: each.value for each in model.metadata_props}["character"].removesuffix("\n").split("\n")
    del model.metadata_props[:]
    onnx.save(model, folder / "inference.onnx")
    settings = {"PostProcess": {"name": "CTCLabelDecode", "character_dict": characters}}
    (folder / "inference.yml").write_text(yaml.dump(settings, Dumper=yaml.CSafeDumper, allow_unicode=True), "utf-8")
    return folder


def test_a_folder_reads_as_a_file_does_and_as_rapidocr_does(as_published):
    from rapidocr.ch_ppocr_rec.utils import CTCLabelDecode

    image = printed("Total 12,50", (320, 80))
    of_file, of_folder = (pretrained.PretrainedRecognizer(str(each)) for each in (ppocr_file(), as_published))
    columns = of_folder.read(np.asarray(image), Region(14, 250, 40, 32))
    characters = of_file.session.get_modelmeta().custom_metadata_map["character"].splitlines()
    (((text, _),), _) = CTCLabelDecode(characters)(columns[None])
    spelt = "".join(of_folder.symbols[symbol] for symbol, _ in itertools.groupby(columns.argmax(1)) if symbol)
    assert text == spelt == "Total 12,50" and of_file.symbols == of_folder.symbols


def test_what_is_no_recognizer_is_refused_with_the_cure(cli, as_published, tmp_path):
    printed("12").save(image := tmp_path / "a.png")
    (tmp_path / "cut.onnx").write_bytes(ppocr_file().read_bytes()[:5000])
    shutil.copy(as_published / "inference.onnx", tmp_path / "bare.onnx")
    for given, cause in [
        ("ppocr7", "neither ppocr"),
        (tmp_path, "Cannot read"),
        (tmp_path / "cut.onnx", "damaged"),
        (tmp_path / "bare.onnx", "which characters"),
        (SHIPPED_RUNS / "numbers" / "model.onnx", "which characters"),
    ]:
        outcome = cli("read", "numbers", image, "--recognizer", given)
        assert outcome.status == 2 and cause in outcome.err and "inference.yml" in outcome.err, given
    with pytest.raises(edl.UserError, match="is a classifier"):
        edl.load("digits", recognizer=ppocr_file())


def test_ppocr_is_downloaded_only_when_asked_for_and_must_match_its_checksums(cli, as_published, tmp_path, monkeypatch):
    from huggingface_hub import constants

    printed("12").save(image := tmp_path / "a.png")
    files, requests = {path.name: path.read_bytes() for path in as_published.iterdir()}, []

    def hub(request):
        requests.append(request.path)
        content = files.get(request.path.rpartition("/")[2])
        if content is None or pretrained.REVISION not in request.path:
            return 403, b""
        return 200, content, {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": pretrained.REVISION}

    with serving(hub) as address:
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in [
            ("HUGGINGFACE_CO_URL_TEMPLATE", template),
            ("ENDPOINT", address),
            ("HF_HUB_OFFLINE", False),
        ]:
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        assert cli("read", "numbers", image).status == 0 and not requests
        command = ["read", "numbers", image, "--recognizer", "ppocr"]
        outcome = cli(*command)
        assert outcome.status == 2 and "pinned checksum" in outcome.err and not outcome.out

        monkeypatch.setattr(pretrained, "SHA256", {name: hashlib.sha256(files[name]).hexdigest() for name in files})
        settings = files.pop("inference.yml")
        outcome = cli(*command)
        assert outcome.status == 2 and "give that folder" in outcome.err and not outcome.out
        files["inference.yml"] = settings
        assert "12" in cli(*command).out
        requests.clear()
        assert "12" in cli(*command).out and not requests


def test_a_run_records_its_recognizer_and_refuses_another(cli, as_published, few_digits, mnist, tmp_path):
    images, texts = zip(*(with_odd_sevens(mnist, start) for start in range(31)), strict=True)
    plain = [(number(mnist, rows)[0], text_of(mnist, rows)) for rows in np.arange(60).reshape(20, 3).tolist()]
    for row, (image, text) in enumerate([*zip(images[:24], texts, strict=False), *plain]):
        (folder := tmp_path / ("mine" if row < 24 else "new") / text).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{row}.png")
    mine, run = shutil.copy(ppocr_file(), tmp_path / "mine.onnx"), tmp_path / "run"
    short = ["epochs=1", "train_samples=8", "valid_samples=4", f"dataset={tmp_path / 'mine'}"]
    assert cli("train", "init=numbers", *short, "--recognizer", mine, "--out", run).status == 0
    second = edl.load(run).second_opinion  # without being named again
    line = UsersLine.found_in(edl.load(run).networks, np.asarray(images[30]), texts[30])
    columns = second.recognizer.read(line.image, line.region)
    untaught = edl.load("numbers", recognizer=mine).second_opinion
    assert second.beliefs(columns, {}).get(texts[30], 0) > untaught.beliefs(columns, {}).get(texts[30], 0) + 0.1

    safe = edl.calibrate("numbers", tmp_path / "new", coverage=0.3, out=tmp_path / "safe", recognizer=mine)
    alone = edl.calibrate("numbers", tmp_path / "new", coverage=0.3, out=tmp_path / "alone")
    assert math.isclose(edl.evaluate(safe, test=tmp_path / "new")["test"]["coverage"], 0.35, abs_tol=0.051)
    assert not edl.load(safe).columns_may_help
    for words, cure in [
        (["read", run, tmp_path / "new", "--recognizer", as_published], "holds only for that one"),
        (["read", safe, tmp_path / "new", "--recognizer", as_published], "holds only for that one"),
        (["read", alone, tmp_path / "new", "--recognizer", mine], "calibrate again with it"),
        (["export", run, "--onnx", tmp_path / "a.onnx"], "cannot hold"),
        (["export", safe, "--onnx", tmp_path / "a.onnx"], "cannot hold"),
    ]:
        outcome = cli(*words)
        assert outcome.status == 2 and cure in outcome.err, words
    moved = mine.rename(tmp_path / "moved.onnx")
    assert "new place" in cli("read", run, tmp_path / "new").err
    assert edl.load(run, recognizer=moved).second_opinion.head

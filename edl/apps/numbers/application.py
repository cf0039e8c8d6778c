"""The reader of numbers, on the core's seam."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from edl.apps.application import Evaluation, Scores
from edl.apps.numbers import data, pages
from edl.apps.numbers.assessment import THUMBNAIL, NumberAssessment
from edl.apps.numbers.data import NumberData
from edl.apps.numbers.decoding import ALPHABET
from edl.apps.numbers.form import NumberForm
from edl.apps.numbers.learning import ReaderStatistics, ReaderStep
from edl.apps.numbers.networks import ReaderGraph, ReaderNetwork
from edl.apps.numbers.promising import ScoredOnNumbers, scores_of
from edl.console import progress
from edl.core.rule import Rule
from edl.data.catalogue import DATASETS
from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.form import Form
from edl.data.images import Images, ImageSet
from edl.errors import UserError
from edl.loading.datasets import open_dataset, split_up
from edl.models.classifier import Classifier
from edl.models.networks import Network
from edl.models.spec import ModelSpec
from edl.options import Options
from edl.runs.contents import open_model, reopen_dataset
from edl.runs.export import Graph
from edl.runs.folder import RunFolder
from edl.runs.replay import refuse_without_replay, reopen_for_replay

if TYPE_CHECKING:
    from edl.training.configs import RunConfigs

USUAL_PAGES, USERS_SHARE = 5000, 0.85  # in an epoch, unless train_samples is set; and of them, when there are any
FEWEST_PICTURES = 10
CLASS_NAMES = ["nothing", *ALPHABET[1:]]


class Numbers(ScoredOnNumbers):
    has_idle_parameters = True

    # Its data.

    def dataset(
        self,
        options: Options,
        folder: Path | None,
        form: Form | None,
        init: ModelSpec | None,
        conventions: Conventions = CURRENT,
        learnt: Tensor | None = None,
    ) -> Dataset:
        if options.dataset != "mnist" and (options.dataset in DATASETS or not options.init):
            raise UserError(
                "A reader starts from MNIST alone. To teach one your pictures, use: edl train init=numbers dataset=PATH"
            )
        none = ImageSet.of(torch.empty(0, *THUMBNAIL[::-1], dtype=torch.uint8))
        bare = NumberData(none, none, none, none, CLASS_NAMES, NumberForm(pages.PAGE))
        found = replace(bare, digits=open_dataset(Options(), folder), most_made_up=options.valid_samples)
        if options.dataset == "mnist":
            return found
        if conventions.split:
            found = data.read_stored_pictures(found, Path(options.dataset), conventions.split)
            split: Dataset = found
        else:
            found = data.read_pictures(found, Path(options.dataset), conventions)
            if len(found.train) < FEWEST_PICTURES:
                raise UserError(f"{options.dataset} has {len(found.train)} pictures. Give at least {FEWEST_PICTURES}.")
            split = split_up(found, options.changed({"train_samples": 0}), conventions, learnt)
        train, valid, test = map(data.with_checksums, (split.train, split.valid, split.test))
        return replace(found, train=train, valid=valid, test=test, notes=split.notes)

    def with_replay(self, dataset: Dataset, options: Options, folder: Path | None, run: RunFolder | None) -> Dataset:
        """Make pages of the user's pictures, and of those of the runs that this one starts from."""
        assert isinstance(dataset, NumberData)
        if not dataset.pictures:
            return dataset
        network = open_model(options.init).member.network
        assert isinstance(network, ReaderNetwork)
        earlier = _earlier_data(options, folder, run) if options.replay else []
        parts = [(dataset, dataset.valid), *((each, each.train) for each in [dataset, *earlier])]
        made = []
        with progress("Finding the numbers", sum(len(part) for _, part in parts)) as advance:
            for own, part in parts:
                for source, text in zip(part.sources, part.truths, strict=True):
                    made.append(data.users_page(network, own.pictures[source], text))
                    advance(1, "")
        return replace(dataset, valid_pages=made[: len(dataset.valid)], train_pages=made[len(dataset.valid) :])

    def epoch_size(self, dataset: Dataset, options: Options) -> int:
        return options.train_samples or USUAL_PAGES

    def examples(self, dataset: Dataset, inputs: Images, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each is new, whatever its row."""
        assert isinstance(dataset, NumberData)
        seeds, own = torch.randint(1 << 62, (len(rows),)).tolist(), dataset.train_pages
        users = int(USERS_SHARE * len(rows)) if own else 0
        made = [pages.varied(own[seed % len(own)], seed) for seed in seeds[:users]]
        return pages.stacked(made + [pages.made_up_page(dataset.hands("train"), seed) for seed in seeds[users:]])

    def validation(self, dataset: Dataset) -> ImageSet:
        assert isinstance(dataset, NumberData)
        return dataset.validation_pages()

    # Its model.

    def network(self, spec: ModelSpec, description: Any, weights: dict[str, Tensor]) -> Network:
        return ReaderNetwork()

    def graph(self, classifier: Classifier) -> Graph:
        return ReaderGraph(classifier)

    def own_parts(self, conf: "RunConfigs") -> dict[str, Any]:
        options, stats = conf.session.options, ReaderStatistics(conf.session)
        # A user's label says nothing of where its writing is.
        network = ReaderNetwork(options.dropout, keeps_finder=options.dataset != "mnist")
        return {"network": network, "stats": stats, "step": ReaderStep(network, stats).step}

    def fit(self, classifier: Classifier, dataset: Dataset, options: Options) -> Any:
        """The threshold on u is set on made-up numbers, of which there are always enough. Returns the validation's."""
        assert isinstance(dataset, NumberData)
        classifier.rule = Rule(number_limits=[1.0, options.doubt])
        valid = NumberAssessment.of(classifier, dataset.made_up_blocks("valid"))
        u = [reading.uncertainty for reading in valid.readings if reading.doubt < 1] or [1.0]
        classifier.valid_uncertainty, classifier.coverage = torch.tensor(sorted(u)), options.coverage
        threshold = classifier.threshold_for(options.coverage)
        classifier.rule = Rule(threshold, number_limits=[threshold, options.doubt])
        if dataset.pictures:
            return NumberAssessment.of(classifier, dataset.blocks(dataset.valid))
        return valid.judged(classifier.rule)

    # Its scores.

    def score(self, classifier: Classifier, dataset: Dataset, options: Options, valid: Any) -> Scores:
        scores = _on_own_test(classifier, dataset)
        scores.results["valid"] = valid.results["test"]
        return scores

    def evaluate(self, classifier: Classifier, folder: RunFolder, asked: Evaluation) -> Scores:
        if asked.test or asked.unfamiliar:
            return super().evaluate(classifier, folder, asked)
        return _on_own_test(classifier, reopen_dataset(folder, asked.data))


def _on_own_test(classifier: Classifier, dataset: Dataset) -> Scores:
    assert isinstance(dataset, NumberData)
    blocks = dataset.blocks(dataset.test) if dataset.pictures else dataset.made_up_blocks("test")
    scores = scores_of(NumberAssessment.of(classifier, blocks))
    if not dataset.pictures:
        scores.results["scored_on"] = "made-up pictures"
    return scores


def _earlier_data(options: Options, data_folder: Path | None, run: RunFolder | None) -> list[NumberData]:
    found = []
    try:
        for folder in RunFolder.existing(options.init).lineage():
            theirs = folder.read_options()
            if theirs.dataset not in DATASETS:
                earlier = reopen_for_replay(folder, data_folder)
                assert isinstance(earlier, NumberData)
                found.append(earlier)
            if not theirs.replay:
                break
    except UserError as error:
        refuse_without_replay(options.init, error, run)
    return found

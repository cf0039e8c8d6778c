"""All that the core asks of an application. The answers here suit any pictures of classes."""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from edl.core.prediction import Prediction
from edl.data.augment import augment
from edl.data.dataset import Dataset
from edl.data.images import Images, ImageSet, loaded, picked
from edl.data.outliers import Outliers
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.options import Options
from edl.training.fitting import fit_density_and_scale, fit_rule

if TYPE_CHECKING:
    from edl.training.configs import RunConfigs


class Task:
    has_idle_parameters = False  # which some steps do not use

    def labelled(self, dataset: Dataset, options: Options) -> Dataset:
        """What is learnt from: the data with the labels that the step takes, and any examples that are made up."""
        if options.drawn:
            raise UserError("drawn adds digits in MNIST's form. It needs classes named 0 to 9, and preparation=digit.")
        return dataset

    def epoch_size(self, dataset: Dataset, options: Options) -> int:
        return len(dataset.train)

    def examples(self, dataset: Dataset, inputs: Images, rows: Tensor) -> tuple[Tensor, Tensor]:
        """One step's inputs and labels. `inputs` are the training images, or features that stand for them."""
        return loaded(picked(inputs, rows)), dataset.train.labels[rows]

    def validation(self, dataset: Dataset) -> ImageSet:
        """What the step is given after each epoch."""
        return dataset.valid

    def outliers(self, dataset: Dataset, images: Tensor, options: Options) -> Outliers:
        """`images` are the training images, on the run's device."""
        return Outliers(images)

    def augment(self, images: Tensor, options: Options) -> Tensor:
        return augment(images, options.augment, is_ink=False, bend=options.bend)

    def own_parts(self, conf: "RunConfigs") -> dict[str, Any]:
        """What takes the place of a part of experiment.py, by its name there: `model`, `network`, `step` or `stats`."""
        return {}

    def fit(self, classifier: Classifier, dataset: Dataset, options: Options) -> Prediction:
        """What is fitted once the network is trained. Returns the answers for the validation images."""
        fit_density_and_scale(classifier, dataset, options)
        return fit_rule(classifier, dataset, options)

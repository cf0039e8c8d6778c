"""`edl.wrap`: a softmax network that was trained elsewhere, as a run with u, a threshold and a report.

Its logits z are read as the evidence exp(z + shift) with a prior of 0. So its probabilities stay its softmax, and u
ranks inputs as the energy score does (Liu et al. 2020).
"""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edl.console import quiet, say
from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.data.loading.network_inputs import NORMALISATION_CURE, NetworkInputs, network_inputs
from edl.data.loading.own_data import read_own
from edl.data.loading.torch_datasets import classes_of, save_examples
from edl.data.preprocessing.resize import Preprocessing
from edl.data.splits import split
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.models.model import BATCH_PIXELS
from edl.models.networks import Network
from edl.models.spec import ModelSpec
from edl.runs.config_files import config_text
from edl.runs.folder import RunFolder
from edl.runs.model_files import save_model
from edl.runs.options import Options
from edl.runs.parts import register_copy
from edl.runs.stored_splits import save_split
from edl.training.fitting import fit_rule
from edl.user_code import explain_failure, require_shape
from edl.workflows.finishing import score_run

# The options that describe a wrapped network. Those of training keep their defaults, and mean nothing.
WRAPPED = {
    "outputs_to_evidence": "proportional_exp",
    "prior": 0,
    "loss_func": "max_likelihood_loss",
    "kl_div_coef_schedule": 0,
    "dropout": 0,
    "preparation": "resize",
}
MIN_IMAGES = 40  # a threshold that accepts 95% needs 20 for validation
SUM_TOLERANCE = 0.01  # of probabilities that were computed in low precision
LOGITS_CONTRACT = "map images [N, C, H, W] to logits [N, K]"


def wrap_network(network: nn.Module, held_out: Any, out: RunFolder, device: torch.device) -> None:
    if not isinstance(network, nn.Module):
        raise UserError(f"wrap takes a trained nn.Module, not a {type(network).__name__}. Load its weights into one.")
    out.require_unused()
    with explain_failure("Copying the network", "It must allow copy.deepcopy, and no_grad."):
        network = copy.deepcopy(network).float().cpu().eval()  # the caller's stays as it is
    inputs = network_inputs(held_out)
    logits = _logits(copy.deepcopy(network).to(device), inputs.tensors, device)
    class_names = _class_names(held_out, inputs.labels, logits.shape[1])
    _require_logits(logits)

    path = save_examples(held_out, {"": list(zip(inputs.pixels.numpy(), inputs.labels.numpy(), strict=True))}, None)
    with quiet():
        found = read_own(path, Preprocessing(tuple(inputs.pixels.shape[1:])))
    whole = replace(found.train, truths=np.array(class_names, object)[inputs.labels.numpy()]).numbered(class_names)
    options = Options().changed(WRAPPED | {"dataset": path, "model": register_copy(network), "device": device})
    classifier = _classifier(network, inputs, options, class_names, found.preprocessing).to(device)
    if inputs.is_rounded:
        _require_same_predictions(classifier, whole, logits)

    valid, test = split(whole, len(whole) // 2, groups_copies=True)
    if min(len(valid), len(test)) < MIN_IMAGES // 2:
        raise UserError(f"held_out has too few different images to set a threshold. Give {MIN_IMAGES} or more.")
    dataset = Dataset(whole[:0], valid, test, whole[:0], class_names, found.preprocessing, files=found.files)
    _fit_shift(classifier, logits[torch.from_numpy(np.isin(whole.sources, valid.sources))], options.coverage)
    predictions = fit_rule(classifier, dataset, options)
    with out.made_whole(config_text(options), None, wrapped=type(network).__name__, fingerprint=dataset.fingerprint()):
        save_split(out, dataset)
        save_model(classifier, out.model)
        score_run(out, classifier, dataset, options, predictions)
    say(f"{len(valid):,} images set the threshold, and {len(test):,} were tested. The report is {out.report}")


@torch.no_grad()
def _logits(network: nn.Module, tensors: Tensor, device: torch.device) -> Tensor:
    """Run the user's network on the tensors just as its Dataset gave them."""
    parts = []
    batch_size = min(Options().valid_batch_size, math.ceil(BATCH_PIXELS / math.prod(tensors.shape[2:])))
    for batch in tensors.split(batch_size):
        with explain_failure("The network", f"Given the shape {list(batch.shape)}, it must {LOGITS_CONTRACT}."):
            outputs = network(batch.to(device, copy=True))
        is_matrix = isinstance(outputs, Tensor) and outputs.ndim == 2
        require_shape("The network", outputs, [len(batch), outputs.shape[1] if is_matrix else "K"], LOGITS_CONTRACT)
        parts.append(outputs.float().cpu())
    return torch.cat(parts)


def _require_logits(outputs: Tensor) -> None:
    """Refuse outputs that were normalised. That removes their size, which is the evidence."""
    if not outputs.isfinite().all():
        raise UserError("The network's outputs are NaN or infinite. Check its weights, and the Dataset's transform.")
    cure = "so they do not show how much evidence there is. Wrap the network without its final"
    if outputs.min() >= 0 and outputs.max() <= 1:
        raise UserError(f"The network's outputs are probabilities, not logits, {cure} softmax or sigmoid.")
    if outputs.logsumexp(1).abs().max() < SUM_TOLERANCE:
        raise UserError(f"The network's outputs are log-probabilities, not logits, {cure} log_softmax.")


def _class_names(held_out: Any, labels: Tensor, n_outputs: int) -> list[str]:
    """Name the network's outputs by the Dataset's `classes`, or else by number."""
    classes = classes_of(held_out)
    n_classes = max(len(classes or ()), int(labels.max()) + 1)
    if n_outputs != n_classes or n_outputs < 2:
        cure = "It must give one logit for each class, and there must be two or more."
        if n_outputs > n_classes:
            cure += " If held_out lacks some classes, list them all in its attribute `classes`."
        raise UserError(f"The network gives {n_outputs} outputs, but held_out has {n_classes} classes. {cure}")
    if classes and len(set(classes)) == n_classes:
        return classes
    return [str(label) for label in range(n_classes)]


def _classifier(
    network: nn.Module, inputs: NetworkInputs, options: Options, class_names: list[str], preprocessing: Preprocessing
) -> Classifier:
    """Build a classifier whose features are the network's logits, and whose last layer passes them on unchanged."""
    spec = ModelSpec(
        network=options.model,
        evidence_function=options.outputs_to_evidence,
        prior=options.prior,
        mean=inputs.normalisation.mean.flatten().tolist(),
        deviation=inputs.normalisation.deviation.flatten().tolist(),
        class_names=class_names,
        preprocessing=preprocessing,
        has_own_network=True,
        is_wrapped=True,
    )
    with torch.random.fork_rng(devices=[]):
        whole = Network(lambda shape: copy.deepcopy(network), spec)
    nn.init.eye_(whole.head.weight)
    nn.init.zeros_(whole.head.bias)
    return Classifier(spec, [whole]).eval()


def _require_same_predictions(classifier: Classifier, images: ImageSet, logits: Tensor) -> None:
    """Refuse if rounding the Dataset's tensors to 8-bit pixels has changed a prediction."""
    changed = int((classifier.predict(images.images).label != logits.argmax(1)).sum())
    if changed:
        raise UserError(
            f"The Dataset's tensors are not 8-bit pixels, and rounding them changes {changed:,} of the network's "
            f"predictions. {NORMALISATION_CURE} Any resizing goes before those two."
        )


def _fit_shift(classifier: Classifier, valid_logits: Tensor, coverage: float) -> None:
    """Shift the logits so that the threshold falls at u = 0.5. A softmax leaves their level arbitrary."""
    log_evidence = valid_logits.logsumexp(1).quantile(1 - coverage)
    classifier.member.calibration[1] = math.log(valid_logits.shape[1]) - float(log_evidence)

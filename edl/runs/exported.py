"""Answering with an exported model, in ONNX Runtime. Nothing here needs torch."""

import json
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edl.console import warn
from edl.core.prediction import NEGLIGIBLE_EVIDENCE, Prediction
from edl.data.form import MNIST_SHAPE, Form, Input
from edl.errors import UserError, imported
from edl.files import check_version
from edl.formats.streams import Array, Pixels
from edl.models.model import BATCH_PIXELS, Model
from edl.runs.facts import Facts, take_rule, take_spec

EXPORT_VERSION = 2  # the first had no number, and said only the classes, the threshold and the promises
EXPORT_AGAIN = "Export it again with this release: edl export RUN --onnx FILE"


def is_exported(run: str | os.PathLike[str]) -> bool:
    return Path(run).suffix.lower() == ".onnx" and not Path(run).is_dir()


@dataclass(frozen=True)
class UnsaidForm(Form):
    """It takes only arrays that are in it already."""

    def conform(self, picture: Image.Image, prepare: str = "auto") -> Input:
        raise UserError(f"This model does not say how a picture becomes its input. {EXPORT_AGAIN}")


class ExportedModel(Model):
    def __init__(self, path: Path) -> None:
        self.session = _session(path)
        try:
            metadata = self.session.get_modelmeta().custom_metadata_map
            facts = {name: json.loads(value) for name, value in metadata.items() if value[:1] in '"[{0123456789'}
            self.is_first_version = "format_version" not in facts
            check_version(path, facts.get("format_version", 1), EXPORT_VERSION)
            if self.is_first_version:
                facts = self._unsaid(path, facts["class_names"]) | facts
            self.spec, self.rule, self.coverage = take_spec(facts), take_rule(facts), facts["coverage"]
            self.valid_uncertainty = np.array(facts["valid_uncertainty"], np.float32)  # type: ignore[assignment]
        except UserError:
            raise
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{path} is no model of edl's, or has lost its metadata. {EXPORT_AGAIN}") from None
        if self.is_first_version and (len(self.form.shape) == 3 or self.form == Form(MNIST_SHAPE)):
            self.spec = replace(self.spec, form=UnsaidForm(self.form.shape))

    def usual_uncertainties(self) -> list[float]:
        if self.is_first_version:
            raise UserError(f"This model does not say which u is usual for it, which this needs. {EXPORT_AGAIN}")
        return super().usual_uncertainties()

    def answer(self, inputs: Pixels) -> Prediction:
        if not len(inputs):
            return self.answer(np.zeros((1, *self.form.shape), np.uint8))[:0]
        size = math.ceil(BATCH_PIXELS / 4 / math.prod(self.form.shape[:2]))
        return Prediction.join([self._answer(inputs[start : start + size]) for start in range(0, len(inputs), size)])

    def _answer(self, images: Pixels) -> Prediction:
        """The graph keeps its released outputs, since programs unpack them. The rest follows from those."""
        names = [output.name for output in self.session.get_outputs()]
        outputs: dict[str, Any] = dict(zip(names, self.session.run(names, {"images": images}), strict=True))
        unknown, candidates = outputs.pop("unknown"), outputs.pop("candidates", None)
        answers = Prediction(**outputs, **self._opinion(outputs, unknown))
        is_blank: Any = np.ptp(images.reshape(len(images), -1), axis=1) == 0
        answers = self.rule.applied(answers.refusing(is_blank, "blank"))
        if self.is_first_version:  # whose limits on doubt are in the graph alone
            return replace(answers.refusing(unknown & ~answers.unknown, "ambiguous"), candidates=candidates)
        return answers.ranked_among(self.valid_uncertainty)

    def _opinion(self, outputs: dict[str, Array], unknown: Array) -> dict[str, Any]:
        """As `answers_from` has them, before any rule."""
        evidence, u, prior = outputs["evidence"], outputs["uncertainty"], self.spec.prior or 1
        total = evidence.sum(1)
        if self.spec.uncertainty == "vacuity":
            belief = evidence / (total[:, None] + prior * evidence.shape[1])
            score, has_evidence = -np.log(total.clip(1e-38)), evidence.max(1) >= NEGLIGIBLE_EVIDENCE * prior
        else:
            belief, score, has_evidence = outputs["probabilities"] * (1 - u[:, None]), u, total > 0
        return {"belief": belief, "score": score, "unknown": unknown & ~(has_evidence & np.isfinite(u))}

    def _unsaid(self, path: Path, class_names: list[str]) -> Facts:
        """What stands for the facts that the first version lacks. Only digits and photos were more than resized."""
        shape = tuple(self.session.get_inputs()[0].shape[1:])
        are_digits = shape == MNIST_SHAPE and all(len(name) == 1 and name.isdecimal() for name in class_names)
        if are_digits:
            warn(f"{path} does not say how its input is made, so digits are cut out as MNIST's were. {EXPORT_AGAIN}")
        has_sets = "candidates" in [output.name for output in self.session.get_outputs()]
        facts: Facts = dict.fromkeys(["network", "evidence_function", "mean", "deviation", "coverage"])
        facts |= {"prior": 1.0, "valid_uncertainty": [], "candidate_limit": 1.0 if has_sets else None}
        return facts | {"preparation": "digit" if are_digits else "resize", "image_shape": shape}


def _session(path: Path) -> Any:
    runtime = imported("onnxruntime", "An exported model", "onnx")
    settings, threads = runtime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
    settings.log_severity_level = 4  # its failures are raised too
    settings.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # pictures are prepared meanwhile
    try:
        # From its bytes, so that it can name no other file.
        return runtime.InferenceSession(path.expanduser().read_bytes(), settings, ["CPUExecutionProvider"])
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except Exception:  # ONNX Runtime's have no common class
        raise UserError(f"{path} is damaged, or is no ONNX file. {EXPORT_AGAIN}") from None

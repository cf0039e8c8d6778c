"""Running an exported model in ONNX Runtime. Nothing here needs torch."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edl.console import warn
from edl.core.prediction import NEGLIGIBLE_EVIDENCE, Prediction
from edl.data.formats.streams import Array, Pixels
from edl.data.preprocessing.kinds import EXPORT_AGAIN
from edl.errors import UserError
from edl.migrations import upgrade_export
from edl.models.facts import take_rule, take_spec
from edl.models.model import BATCH_PIXELS, Model

JSON_STARTS = (*'"[{0123456789', "true", "false")  # metadata is read only if it starts as a JSON value does


def is_exported(run: str | os.PathLike[str]) -> bool:
    return Path(run).suffix.lower() == ".onnx" and not Path(run).is_dir()


class OnnxFile:
    """An exported model: its ONNX Runtime session, and its metadata."""

    def __init__(self, path: Path, device: str = "cpu") -> None:
        if device not in ("cpu", "auto"):
            raise UserError(f"An exported model runs only on the CPU. For device={device}, give its run folder.")
        self.path = path
        try:
            content = path.expanduser().read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        self.session = onnx_session(content, f"{path} is damaged, or is not an ONNX file. {EXPORT_AGAIN}")
        self.outputs: list[str] = [output.name for output in self.session.get_outputs()]
        with self.reading_facts():
            metadata = self.session.get_modelmeta().custom_metadata_map
            facts = {name: json.loads(value) for name, value in metadata.items() if value.startswith(JSON_STARTS)}
            image_shape = tuple(self.session.get_inputs()[0].shape[1:])
            self.facts = upgrade_export(path, facts, image_shape, self.outputs)

    @contextmanager
    def reading_facts(self) -> Iterator[None]:
        """Turn missing or malformed metadata into an error for the user."""
        try:
            yield
        except UserError:
            raise
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{self.path} was not exported by edl, or has lost its metadata. {EXPORT_AGAIN}") from None


class ExportedModel(Model):
    """A classifier that runs from an ONNX file. Its predictions hold numpy arrays."""

    def __init__(self, file: OnnxFile) -> None:
        self.session = file.session
        self.outputs = file.outputs
        facts = dict(file.facts)
        with file.reading_facts():
            self.spec = take_spec(facts)
            self.rule = take_rule(facts)
            self.coverage = facts["coverage"]
            self.valid_uncertainty = np.array(facts["valid_uncertainty"], np.float32)  # type: ignore[assignment]
        self.has_limits_in_graph_only = facts.get("has_limits_in_graph_only", False)
        if facts.get("is_preparation_guessed"):
            warn(
                f"{file.path} does not record its preprocessing, so digits are cropped as MNIST's were. {EXPORT_AGAIN}"
            )

    def validation_uncertainties(self) -> list[float]:
        if not len(self.valid_uncertainty):
            raise UserError(
                f"This needs the u of the validation images, which the file does not record. {EXPORT_AGAIN}"
            )
        return super().validation_uncertainties()

    def answer(self, inputs: Pixels) -> Prediction:
        if not len(inputs):
            return self.answer(np.zeros((1, *self.preprocessing.shape), np.uint8))[:0]
        batch_size = math.ceil(BATCH_PIXELS / 4 / math.prod(self.preprocessing.shape[:2]))
        starts = range(0, len(inputs), batch_size)
        return Prediction.join([self._answer_batch(inputs[start : start + batch_size]) for start in starts])

    def _answer_batch(self, images: Pixels) -> Prediction:
        """Run the graph, and derive the columns that it lacks. Its outputs are fixed, because programs unpack them."""
        values = self.session.run(self.outputs, {"images": images})
        outputs: dict[str, Any] = dict(zip(self.outputs, values, strict=True))
        unknown = outputs.pop("unknown")
        candidates = outputs.pop("candidates", None)
        answers = Prediction(**outputs, **self._derived_columns(outputs, unknown))
        is_blank: Any = np.ptp(images.reshape(len(images), -1), axis=1) == 0
        answers = self.rule.apply(answers.with_unknown(is_blank, "blank"))
        if self.has_limits_in_graph_only:
            return replace(answers.with_unknown(unknown & ~answers.unknown, "ambiguous"), candidates=candidates)
        return answers.with_familiarity(self.valid_uncertainty)

    def _derived_columns(self, outputs: dict[str, Array], unknown: Array) -> dict[str, Any]:
        """Return `belief`, `score` and `unknown` as `prediction_from` computes them, before the decision rule."""
        evidence, u = outputs["evidence"], outputs["uncertainty"]
        prior = self.spec.prior or 1
        total = evidence.sum(1)
        if self.spec.uncertainty == "vacuity":
            belief = evidence / (total[:, None] + prior * evidence.shape[1])
            score = -np.log(total.clip(1e-38))
            has_evidence = evidence.max(1) >= NEGLIGIBLE_EVIDENCE * prior
        else:
            belief = outputs["probabilities"] * (1 - u[:, None])
            score = u
            has_evidence = total > 0
        return {"belief": belief, "score": score, "unknown": unknown & ~(has_evidence & np.isfinite(u))}


def onnx_session(content: bytes, if_damaged: str) -> Any:
    """Open a model in ONNX Runtime. From bytes, it cannot refer to other files as external data."""
    import onnxruntime

    threads = os.environ.get("OMP_NUM_THREADS", "")
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # log only fatal errors, since every failure is also raised
    settings.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    # Idle threads must sleep, because preprocessing needs the cores between batches.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(content, settings, ["CPUExecutionProvider"])
    except Exception:  # ONNX Runtime's exceptions have no common base class
        raise UserError(if_damaged) from None

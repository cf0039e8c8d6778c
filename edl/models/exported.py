"""Answering with an exported model, in ONNX Runtime. Nothing here needs torch."""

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
from edl.errors import UserError, imported
from edl.migrations import upgrade_export
from edl.models.facts import take_rule, take_spec
from edl.models.model import BATCH_PIXELS, Model


def is_exported(run: str | os.PathLike[str]) -> bool:
    return Path(run).suffix.lower() == ".onnx" and not Path(run).is_dir()


class OnnxFile:
    """An exported model: its ONNX Runtime session, and its metadata."""

    def __init__(self, path: Path, device: str = "cpu") -> None:
        if device not in ("cpu", "auto"):
            raise UserError(f"An exported model answers on the CPU. For device={device}, give its run.")
        self.path, self.session = path, _session(path)
        self.outputs: list[str] = [output.name for output in self.session.get_outputs()]
        with self.reading_facts():
            metadata = self.session.get_modelmeta().custom_metadata_map
            facts = {name: json.loads(value) for name, value in metadata.items() if value[:1] in '"[{0123456789'}
            self.facts = upgrade_export(path, facts, tuple(self.session.get_inputs()[0].shape[1:]), self.outputs)

    @contextmanager
    def reading_facts(self) -> Iterator[None]:
        """Turn a fact that is missing or malformed into an error for the user."""
        try:
            yield
        except UserError:
            raise
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{self.path} is no model of edl's, or has lost its metadata. {EXPORT_AGAIN}") from None


class ExportedModel(Model):
    def __init__(self, file: OnnxFile) -> None:
        self.session, self.outputs, facts = file.session, file.outputs, dict(file.facts)
        with file.reading_facts():
            self.spec, self.rule, self.coverage = take_spec(facts), take_rule(facts), facts["coverage"]
            self.valid_uncertainty = np.array(facts["valid_uncertainty"], np.float32)  # type: ignore[assignment]
        self.has_limits_in_graph_only = facts.get("has_limits_in_graph_only", False)
        if facts.get("is_preparation_guessed"):
            warn(
                f"{file.path} does not say how its input is made, so digits are cut out as MNIST's were. {EXPORT_AGAIN}"
            )

    def usual_uncertainties(self) -> list[float]:
        if not len(self.valid_uncertainty):
            raise UserError(f"This model does not say which u is usual for it, which this needs. {EXPORT_AGAIN}")
        return super().usual_uncertainties()

    def answer(self, inputs: Pixels) -> Prediction:
        if not len(inputs):
            return self.answer(np.zeros((1, *self.preprocessing.shape), np.uint8))[:0]
        size = math.ceil(BATCH_PIXELS / 4 / math.prod(self.preprocessing.shape[:2]))
        return Prediction.join([self._answer(inputs[start : start + size]) for start in range(0, len(inputs), size)])

    def _answer(self, images: Pixels) -> Prediction:
        """The graph keeps its released outputs, since programs unpack them. The rest follows from those."""
        values = self.session.run(self.outputs, {"images": images})
        outputs: dict[str, Any] = dict(zip(self.outputs, values, strict=True))
        unknown, candidates = outputs.pop("unknown"), outputs.pop("candidates", None)
        answers = Prediction(**outputs, **self._opinion(outputs, unknown))
        is_blank: Any = np.ptp(images.reshape(len(images), -1), axis=1) == 0
        answers = self.rule.applied(answers.refusing(is_blank, "blank"))
        if self.has_limits_in_graph_only:
            return replace(answers.refusing(unknown & ~answers.unknown, "ambiguous"), candidates=candidates)
        return answers.ranked_among(self.valid_uncertainty)

    def _opinion(self, outputs: dict[str, Array], unknown: Array) -> dict[str, Any]:
        """As `prediction_from` has them, before any rule."""
        evidence, u, prior = outputs["evidence"], outputs["uncertainty"], self.spec.prior or 1
        total = evidence.sum(1)
        if self.spec.uncertainty == "vacuity":
            belief = evidence / (total[:, None] + prior * evidence.shape[1])
            score, has_evidence = -np.log(total.clip(1e-38)), evidence.max(1) >= NEGLIGIBLE_EVIDENCE * prior
        else:
            belief, score, has_evidence = outputs["probabilities"] * (1 - u[:, None]), u, total > 0
        return {"belief": belief, "score": score, "unknown": unknown & ~(has_evidence & np.isfinite(u))}


def _session(path: Path) -> Any:
    runtime = imported("onnxruntime", "An exported model", "onnx")
    settings, threads = runtime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
    settings.log_severity_level = 4  # its failures are raised too
    settings.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # images are prepared meanwhile
    try:
        # From its bytes, so that it can name no other file.
        return runtime.InferenceSession(path.expanduser().read_bytes(), settings, ["CPUExecutionProvider"])
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except Exception:  # ONNX Runtime's have no common class
        raise UserError(f"{path} is damaged, or is no ONNX file. {EXPORT_AGAIN}") from None

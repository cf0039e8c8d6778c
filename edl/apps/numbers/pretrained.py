"""A pretrained text recognizer in PaddleOCR's format, from the Hugging Face hub or the user's files. No torch here."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from edl.apps.numbers.alphabet import BLANK, OOD_SYMBOL
from edl.apps.numbers.decoding import ColumnOpinions
from edl.apps.numbers.options import HUB_NAME
from edl.apps.numbers.regions import Region, paper_around, sampled
from edl.console import say
from edl.data.formats.streams import Pixels
from edl.errors import UserError, import_optional
from edl.models.exported import onnx_session

REPOSITORY, REVISION = "PaddlePaddle/PP-OCRv6_small_rec_onnx", "b8f84f0b80c529de40b4fbb3544b84fa7233a513"
MODEL_FILE, SETTINGS_FILE = "inference.onnx", "inference.yml"
SHA256 = {
    MODEL_FILE: "5435fd747c9e0efe15a96d0b378d5bd157e9492ed8fd80edf08f30d02fa24634",
    SETTINGS_FILE: "ab078671bb49f06228eadccd34f1bb501e157f7a047095ffb943ba81512c77d1",
}
CHOICES = (
    f"Give {HUB_NAME}, a folder with {MODEL_FILE} and {SETTINGS_FILE}, or an .onnx file whose metadata has its "
    'alphabet under "character".'
)
MAX_FILE_BYTES = 1 << 30
ROWS = 48  # of its input
WIDTH_STEP = 16  # pixels; its inputs' widths are multiples
MAX_WIDTH = 3200
# The margins of its crop, in digit heights.
MARGIN_ABOVE, MARGIN_BESIDE = 0.18, 0.22
# Its alphabet has several forms of our signs. Its own "?" and "_" must not pass for our OOD symbol and blank.
PLAIN_FORMS = dict(zip("０１２３４５６７８９，．。、：（）％／－—–−￥", "0123456789,..,:()%/----¥", strict=True))
PLAIN_FORMS |= dict.fromkeys("·・•", ".")  # a raised decimal point, as in older British print
PLAIN_FORMS |= {OOD_SYMBOL: "？", BLANK: "-"}


class RecognizerFiles(NamedTuple):
    model: bytes
    characters: list[str] | None  # None if the model's metadata has them


class PretrainedRecognizer:
    """Reads a line of any text. `name` is what `--recognizer` was given, as an absolute path unless it is the hub's."""

    def __init__(self, name: str, may_download: bool = True) -> None:
        path = Path(name).expanduser()
        is_from_hub = name == HUB_NAME
        self.name = name if is_from_hub else str(path.resolve())
        files = _from_hub(may_download) if is_from_hub else _from_path(path)
        self.session = onnx_session(files.model, f"{name} is damaged, or is not an ONNX model. {CHOICES}")
        characters = files.characters or self.session.get_modelmeta().custom_metadata_map.get("character", "")
        characters = characters if isinstance(characters, list) else characters.removesuffix("\n").split("\n")
        if len(characters) < 2:
            raise UserError(f"{name} does not say which characters it reads. {CHOICES}")
        self.checksum = hashlib.sha256(files.model + "\n".join(characters).encode()).hexdigest()
        self.input = self.session.get_inputs()[0].name
        # CTC's blank comes first. Most models add a space at the end.
        classes = self._classes(name)
        if classes - len(characters) not in (1, 2):
            raise UserError(f"{name} has {classes:,} outputs for its {len(characters):,} characters. {CHOICES}")
        self.symbols = [BLANK, *(PLAIN_FORMS.get(each, each) for each in characters), " "][:classes]

    def read(self, image: Pixels, region: Region) -> ColumnOpinions:
        """Return the probabilities [columns, symbols] for a line of an image, grey or RGB."""
        step = region.height * (1 + 2 * MARGIN_ABOVE) / ROWS
        length = region.right - region.left + 2 * MARGIN_BESIDE * region.height
        width = min(WIDTH_STEP * max(round(length / step / WIDTH_STEP), 2), MAX_WIDTH)
        left = region.left - MARGIN_BESIDE * region.height
        corner, steps = (left, region.middle_at(left) - step * ROWS / 2), (length / width, step, region.slope)
        crop = np.atleast_3d(sampled(image, corner, steps, (width, ROWS), paper_around(image, region)))
        # PaddleOCR feeds it OpenCV's blue, green and red, scaled to run from -1 to 1.
        channels = np.broadcast_to(crop[..., ::-1], (ROWS, width, 3)).transpose(2, 0, 1)
        return self._run(channels[None] / np.float32(127.5) - 1)

    def _run(self, images: np.ndarray) -> ColumnOpinions:
        return np.asarray(self.session.run(None, {self.input: images})[0][0], np.float32)

    def _classes(self, name: str) -> int:
        """Try the model on a blank line, and return the number of its outputs for each column."""
        try:
            outputs = self._run(np.ones((1, 3, ROWS, 4 * WIDTH_STEP), np.float32))
        except Exception:  # ONNX Runtime's exceptions have no common base class
            outputs = np.zeros(1, np.float32)
        if outputs.ndim != 2 or not np.allclose(outputs.sum(1), 1, atol=0.01):
            raise UserError(
                f"{name} is not a line recognizer: it must take images [N, 3, {ROWS}, W] of any width, and give "
                f"probabilities [N, columns, characters]. {CHOICES}"
            )
        return int(outputs.shape[1])


def _from_path(path: Path) -> RecognizerFiles:
    if path.is_dir():
        return RecognizerFiles(_content(path / MODEL_FILE), _characters(path / SETTINGS_FILE))
    if not path.exists():
        raise UserError(f"--recognizer {path} is neither {HUB_NAME}, nor a folder, nor a file. {CHOICES}")
    settings = path.with_name(SETTINGS_FILE)
    return RecognizerFiles(
        _content(path), _characters(settings) if path.name == MODEL_FILE and settings.exists() else None
    )


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB, too large for a recognizer. {CHOICES}")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. {CHOICES}") from None


def _characters(path: Path) -> list[str]:
    """Read the alphabet from PaddleOCR's settings. Every scalar is kept as text, so that 0 and ~ stay characters."""
    try:
        settings: Any = yaml.load(_content(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        characters = settings["PostProcess"]["character_dict"]
    except (yaml.YAMLError, LookupError, TypeError, RecursionError):
        characters = None
    if not (isinstance(characters, list) and all(isinstance(each, str) for each in characters)):
        raise UserError(f"{path} has no list of characters under PostProcess and character_dict. {CHOICES}")
    return characters


def _from_hub(may_download: bool) -> RecognizerFiles:
    """Take the pinned files from the hub's cache, or else download them."""
    paths = {file: _cached(file) or _downloaded(file, may_download) for file in SHA256}
    return RecognizerFiles(paths[MODEL_FILE].read_bytes(), _characters(paths[SETTINGS_FILE]))


def _cached(file: str) -> Path | None:
    hub = import_optional("huggingface_hub", f"--recognizer {HUB_NAME}", "recognizer")
    path = hub.try_to_load_from_cache(REPOSITORY, file, revision=REVISION)
    return Path(path) if isinstance(path, str) and _is_pinned(Path(path), file) else None


def _downloaded(file: str, may_download: bool) -> Path:
    by_hand = f"put {MODEL_FILE} and {SETTINGS_FILE} from {REPOSITORY} in a folder, and give that folder instead"
    if not may_download:
        raise UserError(f"This run reads with PP-OCRv6, which is not on this machine. Add --recognizer {HUB_NAME}.")
    hub = import_optional("huggingface_hub", f"--recognizer {HUB_NAME}", "recognizer")
    hub.logging.set_verbosity_error()
    say(f"Fetching {file} of {REPOSITORY}, once")
    try:
        path = Path(hub.hf_hub_download(REPOSITORY, file, revision=REVISION, force_download=True))
    except Exception:  # its HTTP library's own errors come through too
        raise UserError(
            f"Cannot fetch {file} of {REPOSITORY}: the Hugging Face hub does not answer or refuses it, or "
            f"HF_HUB_OFFLINE is set. Try again when connected, or {by_hand}."
        ) from None
    if not _is_pinned(path, file):
        raise UserError(f"The {file} that the hub sent does not match its pinned checksum. Try again, or {by_hand}.")
    return path


def _is_pinned(path: Path, file: str) -> bool:
    return hashlib.sha256(_content(path)).hexdigest() == SHA256[file]

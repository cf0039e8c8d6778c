"""What a run's folder records about how its data was read and split."""

from edl.data.conventions import Conventions
from edl.data.dataset import Dataset
from edl.data.formats.sources import SourceFile
from edl.data.stored_split import PARTS, StoredSplit
from edl.errors import DamagedError
from edl.migrations import VERSIONS, run_conventions
from edl.models.facts import preprocessing_facts, take_preprocessing
from edl.runs.folder import RunFolder


def conventions_of(folder: RunFolder) -> Conventions:
    return Conventions(**run_conventions(folder.read_info().get("format_version", VERSIONS["run"])))


def save_split(folder: RunFolder, dataset: Dataset) -> None:
    split = StoredSplit.of(dataset)
    files = {name: file._asdict() for name, file in split.files.items()}
    folder.write_split(vars(split) | {"preprocessing": preprocessing_facts(split.preprocessing), "files": files})


def stored_split(folder: RunFolder) -> StoredSplit | None:
    """Read the run's split. None if it is from a release that stored none."""
    facts = folder.read_split()
    if not facts:
        return None
    try:
        files = {name: SourceFile(**file) for name, file in facts["files"].items()}
        labels = {name: dict(facts["labels"][name]) for name in PARTS}
        return StoredSplit(
            facts["class_names"], take_preprocessing(facts["preprocessing"]), labels, files, facts["has_own_validation"]
        )
    except (LookupError, TypeError, ValueError, AttributeError):
        raise DamagedError(f"{folder.split} is damaged.") from None

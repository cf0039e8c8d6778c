"""The version of every stored format, and what each earlier version means today.

No other module compares version numbers. The functions here turn what an earlier release stored into today's
fields, or into plainly named settings.
"""

from pathlib import Path
from typing import Any, TypeVar

from edl.errors import UserError

Facts = dict[str, Any]  # the JSON part of a stored file
T = TypeVar("T")

# The version that this release writes, for each format.
VERSIONS = {
    "run": 4,  # run.json, which stands for the run as a whole
    "config": 2,
    "results": 1,
    "split": 1,
    "notes": 1,
    "model": 3,
    "checkpoint": 2,
    "seen": 2,
    "export": 3,
    "review": 2,
    "review_page": 1,
    "dashboard_entry": 1,
    "estimator": 2,
}


def check_version(kind: str, path: Path | str, found: object) -> int:
    """Return the version that a file of this kind gives, or refuse one that is damaged or from a later release."""
    if isinstance(found, str) and found.isdecimal():
        found = int(found)
    if not isinstance(found, int) or found < 1:
        raise UserError(f"{path} is damaged: its format version is {found!r}. Restore it from a copy.")
    if found > VERSIONS[kind]:
        raise UserError(
            f"{path} has format version {found}, which is newer than this release reads ({VERSIONS[kind]}). "
            "Upgrade edl."
        )
    return found


def run_conventions(version: int) -> Facts:
    """Return the fields of `edl.data.conventions.Conventions` in which a run of this version differs from a new one.

    With them it finds the images that it was trained on, and resumes as it began.
    """
    settings: Facts = {}
    if version <= 3:
        settings |= {
            "file_loader": "stored_values",
            "prepare": "arrays_unchanged",
            "keeps_own_validation": False,
            "keeps_earlier_validation": False,
            "joins_digit_groups": True,
            "requires_replay": False,
            "reader_looks_again": False,
        }
    if version <= 2:
        settings |= {"file_loader": "guessed_labels", "prepare": "lenient_crop", "crops_photos": True}
    if version == 1:
        settings |= {
            "file_loader": "folders_first",
            "keeps_small_images_on_black": True,
            "merges_spellings": False,
            "groups_copies": False,
            "omitted_outliers": ("swollen", "slabs"),
            "settles_batch_norm": False,
            "has_reproducible_crops": False,
        }
    return settings


def upgrade_run_config(values: Facts) -> Facts:
    """Complete the options that a run recorded. Before `guard_rare` was an option, the default coverage implied it."""
    if "coverage" not in values:
        return values
    return {"guard_rare": values["coverage"] == 0.95} | values


def upgrade_model(version: int, tensors: dict[str, T], facts: Facts) -> tuple[dict[str, T], Facts]:
    """Bring the content of a model file to today's layout."""
    if version >= 3:
        return tensors, facts
    if facts.get("preparation") == "number":  # a number reader was stored as the single member of a classifier
        renamed = {name.removeprefix("members.0.network."): value for name, value in tensors.items()}
        return {name: value for name, value in renamed.items() if not name.startswith("members.")}, facts
    if "signature" in facts:  # it has a part of the user's, and no network had these names yet
        facts = facts | {"has_own_network": facts["network"] in ("resnet18", "vgg16", "lenet_wide", "cifar_net")}
    # A classifier no longer reads whole numbers. The guarantees that it was given stay in `promises`.
    kept = {name: value for name, value in facts.items() if name not in ("number_limits", "number_unknowns")}
    return tensors, _with_ink_polarity(kept)


def upgrade_export(path: Path, facts: Facts, image_shape: tuple[int, ...], outputs: list[str]) -> Facts:
    """Complete an ONNX file's metadata. `image_shape` and `outputs` are those of its graph."""
    if check_version("export", path, facts.get("format_version", 1)) >= 2:
        return _with_ink_polarity(facts)

    # Version 1 recorded only the classes, the threshold and the guarantees.
    are_digits = all(len(name) == 1 and name.isdecimal() for name in facts["class_names"])
    if image_shape == (28, 28) and are_digits:
        preparation = "digit"
    elif image_shape == (28, 28) or len(image_shape) == 3:  # it may have been a model of handwriting, or of photos
        preparation = "unrecorded"
    else:
        preparation = "resize"
    unrecorded: Facts = dict.fromkeys(["network", "evidence_function", "mean", "deviation", "coverage"])
    assumed = {
        "prior": 1.0,
        "preparation": preparation,
        "image_shape": image_shape,
        "valid_uncertainty": [],
        "candidate_limit": 1.0 if "candidates" in outputs else None,
        "is_preparation_guessed": preparation == "digit",
        "has_limits_in_graph_only": True,
    }
    return unrecorded | assumed | facts


def _with_ink_polarity(facts: Facts) -> Facts:
    """Add `is_dark_on_light`, which earlier files show only by the mean of their training pixels."""
    mean = facts.get("mean") or [0]
    return {"is_dark_on_light": mean[0] > 0.5} | facts


def decisions_in_review_record(version: int, record: Facts) -> dict[str, Facts] | None:
    """Return the decisions of a review that kept them in its record, by key. None if each has its own file."""
    if version >= 2:
        return None
    steps, words = dict(record["steps"]), dict(record.get("words", {}))
    decisions = {}
    for order, key in enumerate(steps | words):
        decisions[key] = {
            "label": words.get(key),
            "is_filed": key not in words and steps[key] != "skipped",
            "order": order,
            "is_sample": bool(record.get("is_sample")),
        }
    return decisions


def upgrade_estimator(state: Facts) -> Facts:
    """Bring the state of a pickled `EvidentialClassifier` to today's plain form.

    Version 1 has no number. It holds live objects: a `Member`, its `RowNetwork` and density, and a `Rule`. Their
    classes must stay where they are for such a pickle to load.
    """
    state = dict(state)
    if check_version("estimator", "This estimator's pickle", state.pop("format_version", 1)) >= 2:
        return state
    state.setdefault("class_weight", None)
    if "_member" not in state:  # it was never fitted
        return state
    member, scaler, rule = state.pop("_member"), state.pop("_scaler"), vars(state.pop("_rule"))
    densities = {
        "Density": "none",
        "DistanceDiscount": "distance",
        "NeighbourDiscount": "neighbours",
        "DensityScaling": "daedl",
    }
    state["fitted"] = {
        "tensors": {name: tensor.numpy() for name, tensor in member.state_dict().items()},
        "hidden_sizes": [layer.out_features for layer in member.network.features[::2]],
        "density": densities[type(member.density).__name__],
        "outputs_to_evidence": member.to_evidence,
        "mean": scaler.mean_,
        "scale": scaler.scale_,
        "rule": {name: value for name, value in rule.items() if not name.startswith("number_")},
        "held_out_uncertainty": state.pop("_held_out").numpy(),
        "lenient_threshold": state.pop("_lenient_threshold"),
        "seen_rows": state.pop("_seen"),
    }
    return state

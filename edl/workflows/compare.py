"""`edl compare`: finished runs side by side, each scored on the same images."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from edl.console import warn
from edl.errors import UserError
from edl.files import plain_json
from edl.runs.folder import RunFolder
from edl.runs.options import RunOptions

KEPT_RESULTS = ("train_seconds", "members", "valid", "fgsm")  # kept when a run is scored again


def distinct_runs(runs: Sequence[tuple[RunFolder, RunOptions]]) -> list[tuple[RunFolder, RunOptions]]:
    """Leave out, with a warning, the runs that are not finished and those that repeat another."""
    distinct: dict[str, tuple[RunFolder, RunOptions]] = {}
    for folder, options in runs:
        if not folder.is_finished:
            warn(f"{folder.path} is not finished, so it is left out.")
            continue
        first, _ = distinct.setdefault(_identity(folder, options), (folder, options))
        if first is not folder:
            warn(f"{folder.path} repeats {first.path}, with the same options and seed, so it is left out.")
    if not distinct:
        raise UserError("None of these runs is finished. Finish them with --resume, or run the sweep again.")
    return list(distinct.values())


def updated_results(folder: RunFolder, scored: dict[str, Any], is_on_standard_sets: bool) -> dict[str, Any]:
    """Merge new scores into a run's results. They are saved, unless they are on the user's own sets."""
    results = {key: value for key, value in folder.read_results().items() if key in KEPT_RESULTS} | plain_json(scored)
    for warning in results["warnings"]:
        warn(f"{folder.path}: {warning}")
    if is_on_standard_sets and not folder.is_shipped:
        with suppress(UserError):  # somebody else's runs may be read-only
            folder.write_results(results)
    return dict(results)


def _identity(folder: RunFolder, options: RunOptions) -> str:
    """Return a key that is equal for two runs only if one repeats the other."""
    results, info = folder.read_results(), folder.read_info()
    is_derived = results.get("members", 1) > 1 or results.get("promises")  # an ensemble, or calibrated
    training = [options.recipe(), options.seed, info.get("fingerprint"), info.get("step")]
    # Code outside the step may have been edited too, and an older run has no record of its step.
    outcome = [round(results["test"][name], 6) for name in ("accuracy", "ece")]
    return repr((training, info.get("uuid") if is_derived else outcome))

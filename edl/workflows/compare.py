"""`edl compare`: finished runs side by side, each scored on the same images."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edl.console import say, warn
from edl.errors import UserError, printable
from edl.files import plain_json
from edl.reporting.comparison import Comparison
from edl.runs.folder import RunFolder


def compare(
    folders: Sequence[RunFolder],
    data: Path | None = None,
    test: str | None = None,
    unfamiliar: Sequence[str] = (),
    device: str = "auto",
) -> Comparison:
    distinct: dict[str, RunFolder] = {}
    for folder in folders:
        if not folder.is_finished:
            warn(f"{folder.path} is not finished, so it is left out.")
            continue
        first = distinct.setdefault(_identity(folder), folder)
        if first is not folder:
            warn(f"{folder.path} repeats {first.path}, with the same options and seed, so it is left out.")
    if not distinct:
        raise UserError("None of these runs is finished. Finish them with --resume, or run the sweep again.")
    return Comparison({folder: _scored(folder, data, test, unfamiliar, device) for folder in distinct.values()})


def _identity(folder: RunFolder) -> str:
    options, results, info = folder.read_options(), folder.read_results(), folder.read_info()
    made_of_others = results.get("members", 1) > 1 or results.get("promises")
    training = [options.recipe(), options.seed, info.get("fingerprint"), info.get("step")]
    # Code outside the step may have been edited too, and an older run has no record of its step.
    outcome = [round(results["test"][name], 6) for name in ("accuracy", "ece")]
    return repr((training, info.get("uuid") if made_of_others else outcome))


def _scored(
    folder: RunFolder, data: Path | None, test: str | None, unfamiliar: Sequence[str], device: str
) -> dict[str, Any]:
    """A run keeps its figures on the standard sets. Those on the user's sets are for this comparison alone."""
    results = folder.read_results()
    if "altered" in results and not (test or unfamiliar):
        return results
    from edl.apps.application import Evaluation  # torch loads only if there is something to score
    from edl.runs.contents import open_on
    from edl.workflows.evaluate import scores_of

    say(f"Scoring {printable(str(folder.path))}")
    try:
        asked = Evaluation(data, tuple(unfamiliar), test or "", with_shifts=True)
        scored = scores_of(open_on(folder.path, device), folder, asked)
    except UserError as error:
        if test or unfamiliar or "scored_on" in results or device != "auto":
            raise
        warn(str(error))
        return results
    for key in ("scored_on", "of_numbers", "unfamiliar", "altered", "shifts"):
        results.pop(key, None)
    results |= plain_json(scored.results)
    for warning in results["warnings"]:
        warn(f"{folder.path}: {warning}")
    if not (test or unfamiliar):
        with suppress(UserError):  # somebody else's runs may be read-only
            folder.require_own("")
            folder.write_results(results)
    return results

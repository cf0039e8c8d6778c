"""`edl compare`: finished runs side by side, scored on the unfamiliar sets if they have not been."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edl.console import say, warn
from edl.errors import UserError
from edl.reporting.comparison import Comparison
from edl.runs.folder import RunFolder


def compare(folders: Sequence[RunFolder], data: Path | None = None) -> Comparison:
    for folder in folders:
        if not folder.is_finished:
            warn(f"{folder.path} is not finished, so it is left out.")
    if not any(folder.is_finished for folder in folders):
        raise UserError("None of these runs is finished. Finish them with --resume, or run the sweep again.")
    return Comparison({folder: _with_unfamiliar(folder, data) for folder in folders if folder.is_finished})


def _with_unfamiliar(folder: RunFolder, data: Path | None) -> dict[str, Any]:
    results = folder.read_results()
    if "unfamiliar" not in results:
        from edl.runs.contents import open_model  # torch loads only if there is something to score
        from edl.workflows.evaluate import assess

        say(f"Scoring {folder.path} on unfamiliar images")
        try:
            scored = assess(open_model(folder.path), folder, data).results
        except UserError as error:
            warn(str(error))
            return results
        results |= {key: scored[key] for key in ("unfamiliar", "skipped")}
        with suppress(UserError):  # somebody else's runs may be read-only
            folder.write_results(results)
    return results

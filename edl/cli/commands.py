"""A function for each command. Each imports what is slow only after its own checks."""

import os
import sys
import textwrap
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from edl.console import command_line, say
from edl.errors import UserError, imported, printable
from edl.options import FIELDS, Options, choices_of
from edl.reporting import tables
from edl.reporting.rows import csv_lines, json_lines
from edl.reporting.verdict import results_text
from edl.runs.config_files import presets
from edl.runs.folder import DEFAULT_RUNS, RunFolder, find_runs
from edl.runs.request import make_request
from edl.runs.resolution import layered


def train(arguments: Namespace) -> None:
    if arguments.list:
        _list_options()
        return
    overrides = split_assignments(arguments.options)
    request = make_request(overrides, arguments.config, arguments.data, arguments.out, arguments.resume)
    from edl.apps.dashboard.launcher import local_dashboard
    from edl.workflows.train import launch

    request = replace(request, flags=tuple(_code_flags(arguments)))
    if arguments.dashboard:
        request = replace(request, flags=(*request.flags, "--dashboard"), watcher=local_dashboard)
    launch(request, arguments.experiment)
    if os.environ.get("RANK", "0") == "0":
        _print_summary(request.folder, arguments)


def evaluate(arguments: Namespace) -> None:
    folder = RunFolder.existing(arguments.run)
    from edl.workflows.evaluate import evaluate

    choices = _chosen(arguments, "unfamiliar", "data", "out", "test", "quick", "prepare", "device", "overwrite")
    results = evaluate(folder.path, **choices)
    if "of_numbers" in results:
        from edl.apps.numbers.output import number_results_text

        print(number_results_text(results), end="\n\n")
    else:
        print(results_text(results), end="\n\n")
    if arguments.test and not arguments.out:
        print("Add --out DIR for the report and each image's scores.")
    else:
        out = RunFolder(arguments.out or folder.path)
        print(f"Report   {out.report}\nScores   {out.scores}\nFigures  {out.figures}")


def calibrate(arguments: Namespace) -> None:
    from edl.core.rule import Rule
    from edl.workflows.calibrate import calibrate

    choices = _chosen(arguments, "out", "risk", "confidence", "coverage", "sets", "prepare", "data", "device")
    folder = RunFolder(calibrate(arguments.run, arguments.path, **choices))
    results = folder.read_results()
    answered, wrong = tables.answered_counts(results)
    rows = [["Wrong among those", f"{wrong:,}"], ["Run", str(folder.path)]]
    print(tables.paragraph(*Rule(promises=results["promises"]).statements), end="\n\n")
    print(tables.Table(["Answered", tables.share_of(answered, results["test"]["images"])], rows).as_text())


def audit(arguments: Namespace) -> None:
    overrides = split_assignments(arguments.options)
    dataset = layered(arguments.config, overrides).values.get("dataset")
    if dataset is None:
        raise UserError("Say which labelled images to audit, with dataset=PATH.")
    from edl.runs.outputs import Outputs

    outputs = Outputs(arguments.overwrite, labelled=[dataset], files=[arguments.config or "", *arguments.code])
    outputs.require_writable("--html", arguments.html)
    from edl.reporting.audit import audit_page, audit_summary, suspects_table
    from edl.workflows.audit import audit

    suspects = audit(overrides, arguments.config, arguments.data)
    if arguments.html:
        outputs.write({arguments.html: audit_page(suspects, Path(dataset).name)})
    summary = audit_summary(suspects)
    if arguments.format == "json":
        sys.stdout.writelines(json_lines(suspects.rows))
    elif arguments.format == "csv":
        sys.stdout.writelines(csv_lines(suspects.rows[0], (row.values() for row in suspects.rows)))
    else:
        print(suspects_table(suspects).as_text())
        summary += " --format csv lists every image, and --html FILE shows the suspects."
    say(summary)


def predict(arguments: Namespace) -> int:
    from edl.cli.answers import print_predictions

    return print_predictions(arguments)


def read(arguments: Namespace) -> int:
    if arguments.table:
        from edl.cli.tables import print_tables

        return print_tables(arguments)
    if arguments.out:
        raise UserError("--out is for a spreadsheet of whole pages. Add --table, or use --format csv > FILE.")
    from edl.cli.answers import print_readings

    return print_readings(arguments)


def export(arguments: Namespace) -> None:
    from edl.runs.outputs import Outputs

    target = Path(arguments.onnx).expanduser()
    outputs = Outputs(arguments.overwrite, files=[arguments.run, *arguments.code])
    outputs.require_writable("--onnx", target)
    from edl.runs.contents import open_model
    from edl.runs.export import onnx_of

    outputs.write({target: onnx_of(open_model(arguments.run))})
    print(f"Wrote {printable(arguments.onnx)}")


def sweep(arguments: Namespace) -> int:
    from edl.workflows.compare import compare
    from edl.workflows.sweep import plan_sweep, run_sweep

    if arguments.jobs is not None and arguments.jobs < 1:
        raise UserError("--jobs must be 1 or more.")
    configs = [name for listed in arguments.config for name in listed.split(",")]
    jobs = plan_sweep(split_assignments(arguments.options), configs, Path(arguments.out))
    flags = [f"--code={path}" for path in arguments.code]
    if arguments.data:
        flags.append(f"--data={arguments.data}")
    failed = run_sweep(jobs, arguments.jobs, flags)
    finished = [job.folder for job in jobs if job.folder.is_finished]
    if finished:
        print(compare(finished).figures().as_text())
        following = command_line("edl", "compare", arguments.out, "--html", "comparison.html", *_code_flags(arguments))
        say(f"Next: {following}")
    if failed:
        say(f"error: {len(failed)} of {len(jobs)} runs failed. Run the same command to try them again.")
    return 1 if failed else 0


def compare(arguments: Namespace) -> None:
    from edl.runs.outputs import Outputs
    from edl.workflows.compare import compare

    labelled = [arguments.test] if arguments.test else []
    outputs = Outputs(arguments.overwrite, images=arguments.unfamiliar, labelled=labelled, files=arguments.code)
    outputs.require_writable("--html", arguments.html)
    comparison = compare(find_runs(arguments.runs), **_chosen(arguments, "data", "test", "unfamiliar", "device"))
    page = ""
    if arguments.html or arguments.format == "html":
        from edl.reporting.comparison_page import comparison_page

        page = comparison_page(comparison)
    print(page if arguments.format == "html" else comparison.written_as(arguments.format))
    if arguments.html:
        outputs.write({arguments.html: page})


def ensemble(arguments: Namespace) -> None:
    folders = find_runs(arguments.runs)
    from edl.workflows.ensemble import make_ensemble

    out = RunFolder(arguments.out)
    make_ensemble(folders, out, arguments.data, arguments.device)
    _print_summary(out, arguments)


def dashboard(arguments: Namespace) -> None:
    from edl.apps.dashboard.launcher import RENEWAL_SECONDS, free_listener, hold
    from edl.apps.dashboard.register import deleted_runs, register
    from edl.apps.dashboard.tokens import access_to

    port = _port(arguments)
    folders = find_runs(arguments.runs)
    with suppress(UserError):  # there may be no runs yet
        folders = folders or find_runs([DEFAULT_RUNS.parent])
    if arguments.restore and not arguments.runs:
        restored = deleted_runs()
        say(printable(f"Restored: {', '.join(str(folder.path) for folder in restored) or 'none, as none is deleted'}"))
        folders += restored
    listener = free_listener(port, "--port N")
    deleted = [str(folder.path) for folder in folders if not register(folder, arguments.restore)]
    if deleted:
        say(printable(f"Deleted on the page, and listed again with --restore: {', '.join(deleted)}"))
    print(
        f"The dashboard is {'at' if listener else 'already running at'} {access_to(port).link(port, '/runs')}",
        flush=True,
    )
    holder = str(os.getpid())
    if listener:
        from edl.apps.dashboard.server import serve

        say("Ctrl-C stops it.")
        serve(listener)
    elif hold(port, holder).get("is_temporary"):
        say("A run started it. It now stays until Ctrl-C.")
        while hold(port, holder):
            time.sleep(RENEWAL_SECONDS)


def serve(arguments: Namespace) -> None:
    if bool(arguments.review) != bool(arguments.labelled):
        raise UserError("--review PATH and --labelled DIR go together: the pictures, and the folder for their labels.")
    if arguments.sample is not None and not (arguments.review and arguments.sample > 0):
        raise UserError("--sample N takes 1 or more of the pictures of --review PATH. Give both.")
    if arguments.table and not arguments.review:
        raise UserError("--table is for a review of pages. Add --review PAGES --labelled DIR.")
    for module in ("fastapi", "uvicorn"):
        imported(module, "edl serve", "serve")
    from edl.apps.access import Access
    from edl.apps.loopback import listen, server_for

    port, access = _port(arguments), Access.for_serving(arguments.host, os.environ.get("EDL_TOKEN", ""))
    with listen(port, "Choose another with --port N.", access.host) as listener, TemporaryDirectory() as scratch:
        from edl.apps.serve.app import open_app
        from edl.apps.serve.batches import Batch

        batch = None
        if arguments.review:
            pictures, labelled = Path(arguments.review).expanduser(), Path(arguments.labelled).expanduser().resolve()
            batch = Batch(pictures, labelled, Path(scratch), arguments.sample, arguments.table)
        app = open_app(arguments.run, arguments.device, batch, access, _code_flags(arguments))
        print(f"Open {access.link(port)}", flush=True)
        say(f"{'Programs need EDL_TOKEN as their bearer token. ' if access.bearer_token else ''}Ctrl-C stops it.")
        server_for(app).run([listener])


def split_assignments(assignments: list[str]) -> dict[str, str]:
    options = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"{assignment!r} is not key=value. Write options without spaces, as in epochs=5.")
        options[name.strip()] = value
    return options


def _chosen(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Flags that are a function's keywords under the same names."""
    return {name: getattr(arguments, name) for name in names}


def _port(arguments: Namespace) -> int:
    return Options().changed({"dashboard_port": arguments.port}, "--port").dashboard_port


def _code_flags(arguments: Namespace) -> list[str]:
    return [word for path in arguments.code for word in ("--code", path)]


def _list_options() -> None:
    for name, field in FIELDS.items():
        default = str(field.default).lower() if isinstance(field.default, bool) else field.default
        choices = f" Choices: {', '.join(choices_of(name))}." if choices_of(name) else ""
        meaning = textwrap.fill(f"{field.description}{choices}", tables.TEXT_WIDTH - 4)
        print(f"{name}={default}\n{textwrap.indent(meaning, '    ')}")
    print("\nPresets, for --config:")
    for name, path in presets().items():
        print(f"    {name:<14}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}")


def _print_summary(folder: RunFolder, arguments: Namespace) -> None:
    summary = tables.summary_table(folder.read_results())
    summary.rows.append(["Run", str(folder.path)])
    summary.rows.append(["Next", command_line("edl", "evaluate", folder.path, *_code_flags(arguments))])
    print(summary.as_text())

"""What each command calls, and what it prints. Each imports only what it needs, when it needs it."""

import os
import shlex
import textwrap
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edl.console import say
from edl.errors import UserError, printable
from edl.files import write_atomically
from edl.options import FIELDS, Options, choices_of
from edl.reporting import tables
from edl.runs.config_files import presets
from edl.runs.folder import DEFAULT_RUNS, RunFolder, find_runs
from edl.runs.request import make_request


def train(arguments: Namespace) -> None:
    if arguments.list:
        _list_options()
        return
    overrides = split_assignments(arguments.options)
    request = make_request(overrides, arguments.config, arguments.data, arguments.out, arguments.resume)
    from edl.hardware import keep_freed_memory
    from edl.web.dashboard.launcher import local_dashboard
    from edl.workflows.train import launch

    keep_freed_memory()
    launch(replace(request, watcher=local_dashboard) if arguments.dashboard else request, arguments.experiment)
    if os.environ.get("RANK", "0") == "0":
        _print_summary(request.folder, arguments.code)


def evaluate(arguments: Namespace) -> None:
    folder = RunFolder.existing(arguments.run)
    from edl.hardware import keep_freed_memory
    from edl.workflows.evaluate import evaluate

    keep_freed_memory()
    results = evaluate(folder.path, arguments.unfamiliar, arguments.data, arguments.out)
    print(tables.familiar_table(results).as_text(), tables.unfamiliar_table(results).as_text(), sep="\n\n")
    for name in results["skipped"]:
        print(f"{printable(tables.set_title(name))}: skipped, as it could not be had")
    out = RunFolder(arguments.out or folder.path)
    print(f"\n{textwrap.fill(tables.UNFAMILIAR_NOTE, 80)}\n\nReport   {out.report}\nFigures  {out.figures}")


def predict(arguments: Namespace) -> int:
    from edl.cli.predictions import print_predictions

    return print_predictions(arguments)


def export(arguments: Namespace) -> None:
    if Path(arguments.onnx).resolve() in (Path(arguments.run).resolve(), RunFolder(arguments.run).model.resolve()):
        raise UserError("--onnx would overwrite the model itself. Give another file name.")
    from edl.models.export import export_onnx
    from edl.runs.contents import open_model

    export_onnx(open_model(arguments.run), Path(arguments.onnx))
    print(f"Wrote {printable(arguments.onnx)}")


def sweep(arguments: Namespace) -> int:
    from edl.workflows.compare import compare
    from edl.workflows.sweep import plan_sweep, run_sweep

    if arguments.jobs is not None and arguments.jobs < 1:
        raise UserError("--jobs must be 1 or more.")
    configs = [name for listed in arguments.config for name in listed.split(",")]
    jobs = plan_sweep(split_assignments(arguments.options), configs, Path(arguments.out))
    flags = [f"--code={path}" for path in arguments.code] + [f"--data={arguments.data}"] * bool(arguments.data)
    failed = run_sweep(jobs, arguments.jobs, flags)
    if finished := [job.folder for job in jobs if job.folder.is_finished]:
        print(compare(finished).figures().as_text())
        say(f"Next: edl compare {shlex.quote(arguments.out)} --html comparison.html")
    if failed:
        say(f"error: {len(failed)} of {len(jobs)} runs failed. Run the same command to try them again.")
    return 1 if failed else 0


def compare(arguments: Namespace) -> None:
    from edl.workflows.compare import compare

    comparison = compare(find_runs(arguments.runs), arguments.data and Path(arguments.data))
    forms = {
        "table": comparison.figures().as_text,
        "markdown": comparison.figures().as_markdown,
        "csv": comparison.as_csv,
        "html": comparison.as_page,
    }
    print(forms[arguments.format]())
    if arguments.html:
        write_atomically(Path(arguments.html), comparison.as_page())


def ensemble(arguments: Namespace) -> None:
    folders, out = find_runs(arguments.runs), RunFolder(arguments.out)
    from edl.workflows.ensemble import make_ensemble

    make_ensemble(folders, out, arguments.data and Path(arguments.data))
    _print_summary(out, arguments.code)


def dashboard(arguments: Namespace) -> None:
    from edl.web.dashboard.launcher import address, listen
    from edl.web.dashboard.register import register

    port = Options().changed({"dashboard_port": arguments.port}, "--port").dashboard_port
    folders = find_runs(arguments.runs)
    with suppress(UserError):
        folders = folders or find_runs([DEFAULT_RUNS.parent])
    listener = listen(port, "--port N")
    for folder in folders:
        register(folder)
    print(f"The dashboard is {'at' if listener else 'already running at'} {address(port)}/runs", flush=True)
    if listener:
        from edl.web.dashboard.server import serve

        say("Ctrl-C stops it.")
        serve(listener)


def split_assignments(assignments: list[str]) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment:
            raise UserError(f"{assignment!r} is not key=value. Write options without spaces, as in epochs=5.")
    return {name.strip(): value for name, value in (assignment.split("=", 1) for assignment in assignments)}


def _list_options() -> None:
    for name, field in FIELDS.items():
        choices = f" Choices: {', '.join(choices_of(name))}." if choices_of(name) else ""
        print(f"{name}={str(field.default).lower() if isinstance(field.default, bool) else field.default}")
        print(textwrap.fill(f"{field.description}{choices}", 100, initial_indent="    ", subsequent_indent="    "))
    print("\nPresets, for --config:")
    for name, path in presets().items():
        print(f"    {name:<14}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}")


def _print_summary(folder: RunFolder, code: list[str]) -> None:
    summary = tables.summary_table(folder.read_results())
    words = [str(folder.path), *(word for path in code for word in ("--code", path))]
    summary.rows.extend([["Run", str(folder.path)], ["Next", f"edl evaluate {shlex.join(words)}"]])
    print(summary.as_text())

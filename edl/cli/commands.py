"""What each command calls, and what it prints. Each imports only what it needs, when it needs it."""

import os
import textwrap
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from edl.console import command_line, say
from edl.errors import UserError, imported, printable
from edl.files import to_json, write_atomically
from edl.options import FIELDS, Options, choices_of
from edl.reporting import tables
from edl.reporting.rows import csv_cells
from edl.reporting.verdict import verdict
from edl.runs.config_files import presets
from edl.runs.folder import DEFAULT_RUNS, RunFolder, find_runs
from edl.runs.request import layered, make_request

MOST_CLASSES_SHOWN, MOST_SUSPECTS_SHOWN = 30, 50


def train(arguments: Namespace) -> None:
    if arguments.list:
        _list_options()
        return
    overrides = split_assignments(arguments.options)
    request = make_request(overrides, arguments.config, arguments.data, arguments.out, arguments.resume)
    from edl.apps.dashboard.launcher import local_dashboard
    from edl.hardware import keep_freed_memory
    from edl.workflows.train import launch

    keep_freed_memory()
    request = replace(request, flags=(*_code_flags(arguments.code), *["--dashboard"] * arguments.dashboard))
    launch(replace(request, watcher=local_dashboard) if arguments.dashboard else request, arguments.experiment)
    if os.environ.get("RANK", "0") == "0":
        _print_summary(request.folder, arguments.code)


def evaluate(arguments: Namespace) -> None:
    folder = RunFolder.existing(arguments.run)
    from edl.hardware import keep_freed_memory
    from edl.workflows.evaluate import evaluate

    keep_freed_memory()
    choices = {name: getattr(arguments, name) for name in ("test", "quick", "prepare", "device")}
    results = evaluate(folder.path, arguments.unfamiliar, arguments.data, arguments.out, **choices)
    parts = [tables.familiar_table(results, explained=False), tables.unfamiliar_table(results)]
    if len(results["classes"]) <= MOST_CLASSES_SHOWN:
        parts.insert(1, tables.class_table(results))
    print(_paragraph(verdict(results)), *(part.as_text() for part in parts if part.rows), sep="\n\n")
    for name in results["skipped"]:
        print(f"{printable(tables.set_title(name))}: skipped, as it could not be had")
    out = RunFolder(arguments.out or folder.path)
    written = f"Report   {out.report}\nScores   {out.scores}\nFigures  {out.figures}"
    print(f"\n{_paragraph([tables.UNFAMILIAR_NOTE])}\n" if "unfamiliar" in results else "")
    print("Add --out DIR for the report and each image's scores." if arguments.test and not arguments.out else written)


def calibrate(arguments: Namespace) -> None:
    from edl.core.rule import Rule
    from edl.workflows.calibrate import calibrate

    choices = {
        name: getattr(arguments, name)
        for name in ("out", "risk", "confidence", "coverage", "sets", "prepare", "data", "device")
    }
    folder = RunFolder(calibrate(arguments.run, arguments.path, **choices))
    results = folder.read_results()
    answered, wrong = tables.answered_counts(results)
    rows = [["Wrong among those", f"{wrong:,}"], ["Run", str(folder.path)]]
    print(_paragraph(Rule(promises=results["promises"]).statements), end="\n\n")
    print(tables.Table(["Answered", tables.share_of(answered, results["test"]["images"])], rows).as_text())


def audit(arguments: Namespace) -> None:
    overrides = split_assignments(arguments.options)
    if "dataset" not in layered(arguments.config, overrides):
        raise UserError("Say which labelled images to audit, with dataset=PATH.")
    if arguments.html and not Path(arguments.html).parent.is_dir():
        raise UserError(f"Cannot write {arguments.html}: its folder does not exist. Make it, or choose another place.")
    from edl.hardware import keep_freed_memory
    from edl.reporting.audit_page import audit_page
    from edl.workflows.audit import audit

    keep_freed_memory()
    suspects = audit(overrides, arguments.config, arguments.data and Path(arguments.data))
    if arguments.html:
        write_atomically(Path(arguments.html), audit_page(suspects, Path(overrides.get("dataset", "the data")).name))
    rows = suspects.rows
    if arguments.format == "json":
        print("[", ",\n".join(map(to_json, rows)), "]", sep="\n")
    elif arguments.format == "csv":
        print(*map(tables.csv_line, [rows[0], *map(csv_cells, rows)]), sep="\n")
    else:
        print(tables.suspects_table(rows[:MOST_SUSPECTS_SHOWN]).as_text())
    strays = sum(row["no_class"] for row in rows)
    disputed = sum(row["label"] != row["suggested"] and not row["no_class"] for row in rows)
    more = " --format csv lists every image, and --html FILE shows the suspects." * (arguments.format == "table")
    say(f"Of {len(rows):,} images, {disputed:,} look like another class and {strays:,} like none.{more}")


def _paragraph(sentences: list[str]) -> str:
    return textwrap.fill(printable(" ".join(sentences)), 100, break_long_words=False, break_on_hyphens=False)


def predict(arguments: Namespace) -> int:
    from edl.cli.predictions import print_predictions

    return print_predictions(arguments)


def read(arguments: Namespace) -> int:
    from edl.cli.readings import print_readings

    return print_readings(arguments)


def export(arguments: Namespace) -> None:
    if Path(arguments.onnx).resolve() in (Path(arguments.run).resolve(), RunFolder(arguments.run).model.resolve()):
        raise UserError("--onnx would overwrite the model itself. Give another file name.")
    from edl.runs.contents import open_model
    from edl.runs.export import export_onnx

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
        following = ["compare", arguments.out, "--html", "comparison.html", *_code_flags(arguments.code)]
        say(f"Next: {command_line('edl', *following)}")
    if failed:
        say(f"error: {len(failed)} of {len(jobs)} runs failed. Run the same command to try them again.")
    return 1 if failed else 0


def compare(arguments: Namespace) -> None:
    from edl.reporting.comparison import KEY
    from edl.workflows.compare import compare

    data = arguments.data and Path(arguments.data)
    comparison = compare(find_runs(arguments.runs), data, arguments.test, arguments.unfamiliar, arguments.device)
    figures, page = comparison.figures(), ""
    if arguments.html or arguments.format == "html":
        from edl.reporting.comparison_page import comparison_page

        page = comparison_page(comparison)
    notes = _paragraph([comparison.verdict(), KEY]).strip()
    forms: dict[str, Callable[[], str]] = {
        "table": lambda: f"{figures.as_text()}\n\n{notes}\n\n{comparison.runs().as_text()}",
        "markdown": lambda: figures.as_markdown() + "\n\n" + KEY.replace("*", "\\*"),
        "latex": lambda: f"% Needs \\usepackage{{booktabs}}. {KEY.replace('±', '+-')}\n{figures.as_latex()}",
        "csv": comparison.as_csv,
        "html": lambda: page,
    }
    print(forms[arguments.format]())
    if arguments.html:
        write_atomically(Path(arguments.html), page)


def ensemble(arguments: Namespace) -> None:
    folders, out = find_runs(arguments.runs), RunFolder(arguments.out)
    from edl.workflows.ensemble import make_ensemble

    make_ensemble(folders, out, arguments.data and Path(arguments.data), arguments.device)
    _print_summary(out, arguments.code)


def dashboard(arguments: Namespace) -> None:
    from edl.apps.dashboard.launcher import RENEWAL_SECONDS, free_listener, hold
    from edl.apps.dashboard.register import register
    from edl.apps.loopback import address

    port, folders = _port(arguments), find_runs(arguments.runs)
    with suppress(UserError):
        folders = folders or find_runs([DEFAULT_RUNS.parent])
    listener = free_listener(port, "--port N")
    if deleted := [folder.path for folder in folders if not register(folder, arguments.restore)]:
        say(printable(f"Deleted on the page, and listed again with --restore: {', '.join(map(str, deleted))}"))
    print(f"The dashboard is {'at' if listener else 'already running at'} {address(port)}/runs", flush=True)
    if listener:
        from edl.apps.dashboard.server import serve

        say("Ctrl-C stops it.")
        serve(listener)
    elif hold(port, holder := str(os.getpid())).get("is_temporary"):
        say("A run started it. It now stays until Ctrl-C.")
        while hold(port, holder):
            time.sleep(RENEWAL_SECONDS)


def serve(arguments: Namespace) -> None:
    if bool(arguments.review) != bool(arguments.labelled):
        raise UserError("--review PATH and --labelled DIR go together: the pictures, and the folder for their labels.")
    for module in ("fastapi", "uvicorn"):
        imported(module, "edl serve", "serve")
    from edl.apps.loopback import address, listen, server_for

    with listen(port := _port(arguments), "Choose another with --port N.") as listener, TemporaryDirectory() as scratch:
        from edl.apps.serve.app import open_app

        app = open_app(
            arguments.run,
            arguments.device,
            arguments.review,
            arguments.labelled,
            Path(scratch),
            _code_flags(arguments.code),
        )
        print(f"Open {address(port)}", flush=True)
        say("Ctrl-C stops it.")
        server_for(app).run([listener])


def _port(arguments: Namespace) -> int:
    return Options().changed({"dashboard_port": arguments.port}, "--port").dashboard_port


def _code_flags(paths: list[str]) -> list[str]:
    return [word for path in paths for word in ("--code", path)]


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
    following = command_line("edl", "evaluate", folder.path, *_code_flags(code))
    summary.rows.extend([["Run", str(folder.path)], ["Next", following]])
    print(summary.as_text())

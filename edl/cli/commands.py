"""One function per command. Each checks its arguments before it imports anything slow."""

import os
import sys
import time
from argparse import Namespace
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from edl import api
from edl.cli import experiments
from edl.console import command_line, say
from edl.errors import UserError, import_optional, printable
from edl.evaluation.reports import tables
from edl.evaluation.reports.rows import csv_lines, json_lines
from edl.files import cache_folder
from edl.runs.config_files import find_config, read_config
from edl.runs.folder import DEFAULT_RUNS, RunFolder, find_runs
from edl.runs.options import Options
from edl.runs.parts import is_user_part

if TYPE_CHECKING:
    from edl.apps.serve.review import Review
    from edl.apps.serve.tables.review import TableReview


def train(arguments: Namespace) -> None:
    overrides = split_assignments(arguments.options)
    experiment = experiments.edited_file(arguments.run_experiment)
    if arguments.list:
        experiments.list_options(arguments.run_experiment)
        return
    if not experiment:
        experiments.refuse_edited_code(arguments.modules, "To train it, run that file itself: python {}")
    if arguments.recognizer:
        overrides["recognizer"] = api.recognizer_option(
            arguments.recognizer, arguments.config, overrides, arguments.resume
        )
    request = api.request_for(overrides, arguments.config, arguments.data, arguments.out, arguments.resume, experiment)
    request = replace(request, flags=tuple(_code_flags(arguments)))
    if arguments.dashboard:
        from edl.apps.dashboard.launcher import local_dashboard

        request = replace(request, flags=(*request.flags, "--dashboard"), watcher=local_dashboard)
    api.run_experiment(request, arguments.run_experiment)
    if os.environ.get("RANK", "0") == "0":
        _print_summary(request.folder, arguments)


def evaluate(arguments: Namespace) -> None:
    folder = RunFolder.existing(arguments.run)
    keywords = _as_keywords(arguments, "unfamiliar", "data", "out", "test", "quick", "prepare", "device", "overwrite")
    print(api.results_text(folder, api.evaluate(folder.path, recognizer=arguments.recognizer, **keywords)), end="\n\n")
    if arguments.test and not arguments.out:
        print("Add --out DIR for the report and each image's scores.")
    else:
        out = RunFolder(arguments.out or folder.path)
        print(f"Report   {out.report}\nScores   {out.scores}\nFigures  {out.figures}")


def calibrate(arguments: Namespace) -> None:
    from edl.core.rule import statements_of

    keywords = _as_keywords(arguments, "out", "risk", "confidence", "coverage", "sets", "prepare", "data", "device")
    folder = RunFolder(api.calibrate(arguments.run, arguments.path, recognizer=arguments.recognizer, **keywords))
    results = folder.read_results()
    answered, wrong = tables.answered_counts(results)
    rows = [["Accepted errors", f"{wrong:,}"], ["Run", str(folder.path)]]
    print(tables.paragraph(*statements_of(results["promises"])), end="\n\n")
    print(tables.Table(["Coverage", tables.format_share(answered, results["test"]["images"])], rows).as_text())


def audit(arguments: Namespace) -> None:
    overrides = split_assignments(arguments.options)
    configured = read_config(find_config(arguments.config)) if arguments.config else {}
    dataset = (configured | overrides).get("dataset")
    if dataset is None:
        raise UserError("Say which labelled images to audit, with dataset=PATH.")
    experiments.refuse_edited_code(
        arguments.modules, "audit trains only the project's step, so move the parts out of {}"
    )
    from edl.runs.outputs import Outputs

    outputs = Outputs(arguments.overwrite, labelled=[dataset], files=[arguments.config or "", *arguments.code])
    outputs.require_writable("--html", arguments.html)
    from edl.evaluation.reports.audit import audit_page, audit_summary, suspects_table

    suspects = api.audit(overrides, arguments.config, arguments.data)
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
    from edl.cli.printing import print_predictions

    return print_predictions(arguments)


def read(arguments: Namespace) -> int:
    if arguments.table:
        from edl.cli.read_tables import print_tables

        return print_tables(arguments)
    if arguments.out:
        raise UserError("--out is for a spreadsheet of whole pages. Add --table, or use --format csv > FILE.")
    from edl.cli.printing import print_readings

    return print_readings(arguments)


def export(arguments: Namespace) -> None:
    from edl.runs.outputs import Outputs

    target = Path(arguments.onnx).expanduser()
    outputs = Outputs(arguments.overwrite, files=[arguments.run, *arguments.code])
    outputs.require_writable("--onnx", target)
    outputs.write({target: api.as_onnx(arguments.run)})
    print(f"Wrote {printable(arguments.onnx)}")


def sweep(arguments: Namespace) -> int:
    from edl.workflows.sweep import plan_sweep, run_sweep

    if arguments.jobs is not None and arguments.jobs < 1:
        raise UserError("--jobs must be 1 or more.")
    configs = [name for listed in arguments.config for name in listed.split(",")]
    assignments = split_assignments(arguments.options)
    if not arguments.experiment:
        experiments.refuse_edited_code(arguments.modules, "To sweep it, give --experiment {}")
    declared, edited = experiments.to_sweep(arguments.experiment)
    jobs = plan_sweep(assignments, configs, Path(arguments.out), partial(api.checked_options, declared), edited)
    flags = [f"--code={path}" for path in arguments.code]
    if arguments.data:
        flags.append(f"--data={arguments.data}")
    failed = run_sweep(jobs, arguments.jobs, flags)
    finished = [job.folder for job in jobs if job.folder.is_finished]
    if finished:
        print(api.compare(finished).summary())
        words = ["edl", "compare", arguments.out, "--html", "comparison.html", *_flags_to_open(finished, arguments)]
        say(f"Next: {command_line(*words)}")
    if failed:
        say(f"error: {len(failed)} of {len(jobs)} runs failed. Run the same command to try them again.")
    return 1 if failed else 0


def compare(arguments: Namespace) -> None:
    from edl.evaluation.reports.columns import checked_columns
    from edl.runs.outputs import Outputs

    labelled = [arguments.test] if arguments.test else []
    outputs = Outputs(arguments.overwrite, images=arguments.unfamiliar, labelled=labelled, files=arguments.code)
    outputs.require_writable("--html", arguments.html)
    keywords = _as_keywords(arguments, "data", "test", "unfamiliar", "device")
    columns = checked_columns(arguments.columns) if arguments.columns is not None else ()
    comparison = api.compare(find_runs(arguments.runs), columns=columns, **keywords)
    page = ""
    if arguments.html or arguments.format == "html":
        from edl.evaluation.reports.comparison_page import comparison_page

        page = comparison_page(comparison)
    print(page if arguments.format == "html" else comparison.written_as(arguments.format))
    if arguments.html:
        outputs.write({arguments.html: page})


def ensemble(arguments: Namespace) -> None:
    folders = find_runs(arguments.runs)
    out = RunFolder(arguments.out)
    api.ensemble(folders, out, arguments.data, arguments.device)
    _print_summary(out, arguments)


def dashboard(arguments: Namespace) -> None:
    from edl.apps.access import Access
    from edl.apps.dashboard.launcher import RENEWAL_SECONDS, free_listener, hold
    from edl.apps.dashboard.register import deleted_runs, register

    port = _port(arguments)
    folders = find_runs(arguments.runs)
    with suppress(UserError):  # there may be no runs yet
        folders = folders or find_runs([DEFAULT_RUNS.parent])
    if arguments.restore and not arguments.runs:
        restored = deleted_runs()
        listed = ", ".join(str(folder.path) for folder in restored)
        say(printable(f"Restored: {listed or 'none, as no run was deleted'}"))
        folders += restored
    listener = free_listener(port, "--port N")
    deleted = [str(folder.path) for folder in folders if not register(folder, arguments.restore)]
    if deleted:
        say(printable(f"Deleted on the dashboard, so not listed without --restore: {', '.join(deleted)}"))
    link = Access.for_dashboard(port).link(port, "/runs")
    print(f"The dashboard is {'at' if listener else 'already running at'} {link}", flush=True)
    holder = str(os.getpid())
    if listener:
        from edl.apps.dashboard.server import serve

        say("Ctrl-C stops it.")
        serve(listener)
    elif hold(port, holder).get("is_temporary"):
        say("A training run started it. It now stays open until you press Ctrl-C here.")
        while hold(port, holder):
            time.sleep(RENEWAL_SECONDS)


def serve(arguments: Namespace) -> None:
    if bool(arguments.review) != bool(arguments.labelled):
        raise UserError("--review PATH and --labelled DIR go together: the images, and the folder for their labels.")
    if arguments.sample is not None and not (arguments.review and arguments.sample > 0):
        raise UserError("--sample N takes 1 or more of the images of --review PATH. Give both.")
    if arguments.table and not arguments.review:
        raise UserError("--table is for a review of pages. Add --review PAGES --labelled DIR.")
    for module in ("fastapi", "uvicorn"):
        import_optional(module, "edl serve", "serve")
    from edl.apps.access import Access
    from edl.apps.web_server import listen, server_for

    port, access = _port(arguments), Access.for_serving(arguments.host, os.environ.get("EDL_TOKEN", ""))
    with listen(port, "Choose another with --port N.", access.host) as listener, ExitStack() as until_stopped:
        from edl.apps.serve.app import open_app

        load = api.load_reader if arguments.table else api.load
        model = load(
            api.quickest_form(arguments.run, arguments.device), arguments.device, recognizer=arguments.recognizer
        )
        review = _open_review(arguments, model, until_stopped) if arguments.review else None
        flags = _code_flags(arguments) + (["--recognizer", arguments.recognizer] if arguments.recognizer else [])
        app = open_app(model, arguments.run, review, access, flags)
        print(f"Open {access.link(port)}", flush=True)
        token_note = "Programs need EDL_TOKEN as their bearer token. " if access.bearer_token else ""
        say(f"{token_note}Ctrl-C stops it.")
        server_for(app).run([listener])


def _open_review(arguments: Namespace, model: Any, until_stopped: ExitStack) -> "Review | TableReview":
    """Open the review of `edl serve`. Whole tables get a grid, and anything else comes up one image at a time."""
    from edl.apps.serve.review import Review
    from edl.apps.serve.review_queue import ReviewSource
    from edl.apps.serve.tables.routes import table_review
    from edl.apps.serve.tables.stack_reader import ReaderSource

    scratch = Path(until_stopped.enter_context(TemporaryDirectory(dir=cache_folder())))  # /tmp is often memory
    images, labelled = Path(arguments.review).expanduser(), Path(arguments.labelled).expanduser().resolve()
    batch = ReviewSource(images, labelled, scratch, arguments.sample, arguments.table)
    if arguments.sample or not arguments.table:
        return Review(model, batch)
    named = arguments.run, arguments.device, arguments.recognizer or ""
    source = ReaderSource(partial(api.load_reader, *named), *named)
    return until_stopped.enter_context(table_review(model, source, batch))


def split_assignments(assignments: list[str]) -> dict[str, str]:
    """Parse `key=value` arguments into a dict."""
    options = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"{assignment!r} is not key=value. Write options without spaces, as in epochs=5.")
        options[name.strip()] = value
    return options


def _as_keywords(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Return these flags' values, to pass to a function whose keyword arguments have the same names."""
    return {name: getattr(arguments, name) for name in names}


def _port(arguments: Namespace) -> int:
    return Options().changed({"dashboard_port": arguments.port}, "--port").dashboard_port


def _code_flags(arguments: Namespace) -> list[str]:
    """Return the `--code FILE` flags, to repeat in a suggested command."""
    return [word for path in arguments.code for word in ("--code", path)]


def _flags_to_open(folders: list[RunFolder], arguments: Namespace) -> list[str]:
    """Return the `--code` flags for a later command on these runs. An edited experiment may register parts too."""
    flags = _code_flags(arguments)
    for folder in folders:
        config, experiment = folder.read_config(), folder.read_info().get("experiment")
        if experiment and any(is_user_part(kind, config.get(kind, "")) for kind in ("model", "outputs_to_evidence")):
            return [*flags, "--code", experiment]
    return flags


def _print_summary(folder: RunFolder, arguments: Namespace) -> None:
    summary = api.summary_of(folder)
    summary.rows.append(["Run", str(folder.path)])
    summary.rows.append(["Next", command_line("edl", "evaluate", folder.path, *_flags_to_open([folder], arguments))])
    print(summary.as_text())

"""What each command calls, and what it prints. Each imports only what it needs, when it needs it."""

import shlex
import textwrap
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from edl.errors import UserError, printable, say
from edl.files import write_atomically
from edl.reporting import tables
from edl.runs.config_files import presets
from edl.runs.folder import DEFAULT_RUNS, RunFolder, find_runs
from edl.runs.options import OPTIONS, parse_options, split_assignments
from edl.runs.request import make_request


def train(arguments: Namespace) -> None:
    if arguments.list:
        _list_options()
        return
    overrides = split_assignments(arguments.options)
    request = make_request(
        overrides, arguments.config, arguments.data, arguments.out, arguments.resume, arguments.dashboard
    )
    from edl.lab.experiment import run_experiment
    from edl.lab.session import conduct
    from edl.training.hardware import keep_freed_memory

    keep_freed_memory()
    if conduct(request, arguments.experiment or run_experiment):
        _print_summary(request.folder)


def evaluate(arguments: Namespace) -> None:
    folder = RunFolder.existing(arguments.run)
    from edl.reporting.evaluate import evaluate
    from edl.training.hardware import keep_freed_memory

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
    from edl.reporting.comparison import Comparison
    from edl.sweep import plan_sweep, run_sweep

    if arguments.jobs is not None and arguments.jobs < 1:
        raise UserError("--jobs must be 1 or more.")
    configs = [name for listed in arguments.config for name in listed.split(",")]
    jobs = plan_sweep(split_assignments(arguments.options), configs, Path(arguments.out))
    failed = run_sweep(jobs, arguments.jobs, arguments.data)
    if finished := [job.folder for job in jobs if job.folder.is_finished]:
        print(Comparison(finished).figures().as_text())
        say(f"Next: edl compare {shlex.quote(arguments.out)} --html comparison.html")
    if failed:
        say(f"error: {len(failed)} of {len(jobs)} runs failed. Run the same command to try them again.")
    return 1 if failed else 0


def compare(arguments: Namespace) -> None:
    from edl.reporting.comparison import Comparison

    comparison = Comparison(find_runs(arguments.runs), arguments.data and Path(arguments.data))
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
    from edl.reporting.ensemble import make_ensemble

    make_ensemble(folders, out, arguments.data and Path(arguments.data))
    _print_summary(out)


def dashboard(arguments: Namespace) -> None:
    from edl.lab.dashboard.launcher import address, listen
    from edl.lab.dashboard.register import register

    port = parse_options({"dashboard_port": arguments.port}, "--port")["dashboard_port"]
    folders = find_runs(arguments.runs)
    with suppress(UserError):
        folders = folders or find_runs([DEFAULT_RUNS.parent])
    listener = listen(port, "--port N")
    for folder in folders:
        register(folder)
    print(f"The dashboard is {'at' if listener else 'already running at'} {address(port)}/runs", flush=True)
    if listener:
        from edl.lab.dashboard.server import serve

        say("Ctrl-C stops it.")
        serve(listener)


def _list_options() -> None:
    for name, option in OPTIONS.items():
        default = str(option.default).lower() if isinstance(option.default, bool) else option.default
        choices = f" Choices: {', '.join(option.choices)}." if option.registry else ""
        print(f"{name}={default}")
        print(textwrap.fill(option.meaning + choices, 100, initial_indent="    ", subsequent_indent="    "))
    print("\nPresets, for --config:")
    for name, path in presets().items():
        print(f"    {name:<14}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}")


def _print_summary(folder: RunFolder) -> None:
    test, shown = folder.read_results()["test"], tables.shown
    print(f"Test accuracy  {test['accuracy']:.2%}")
    print(f"Uncertainty u  {shown(test['u_right'], '.3f')} when right, {shown(test['u_wrong'], '.3f')} when wrong")
    print(
        f"Answered       {test['coverage']:.1%} of the test set, {shown(test['accuracy_when_answered'], '.2%')} right"
    )
    print(f"Run            {printable(str(folder.path))}")
    print(f"Next           edl evaluate {printable(shlex.quote(str(folder.path)))}")

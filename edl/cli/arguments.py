"""The commands and their flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edl.errors import suggestion
from edl.runs.options import FIELDS


def share(text: str) -> float:
    """Parse a fraction, written as 0.95 or as 95%."""
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def optional_path(text: str) -> Path | None:
    """Parse a path. An empty value, as from an unset shell variable, gives None and not the current folder."""
    return Path(text).expanduser() if text else None


# Arguments that several commands take.
SHARED: dict[str, dict[str, Any]] = {
    "run": {
        "metavar": "RUN",
        "help": "a run's folder, a shipped model (numbers or digits), or an .onnx file for predict, read and serve",
    },
    "paths": {
        "nargs": "+",
        "metavar": "PATH",
        "help": "image, array, CSV or Parquet files, or folders or archives of them",
    },
    "--data": {
        "metavar": "DIR",
        "type": optional_path,
        "help": "the folder of the named datasets (default: $EDL_DATA, or the cache), or where a run's data has moved",
    },
    "--device": {"default": "auto", "help": "auto, cpu, mps, cuda or cuda:N (default: %(default)s)"},
    "--format": {"choices": ("table", "json", "csv"), "default": "table", "help": "default: %(default)s"},
    "--prepare": {
        "choices": ("auto", "always", "never"),
        "default": "auto",
        "help": "when to crop and centre the digit as in MNIST (default: %(default)s)",
    },
    "--sheet": {
        "metavar": "FILE",
        "type": optional_path,
        "help": "save a contact sheet of the inputs and predictions: .png, .jpg, .pdf or .svg",
    },
    "--overwrite": {
        "action": "store_true",
        "help": "replace an output file even if edl did not write it, or it was edited since",
    },
    "--recognizer": {
        "metavar": "ppocr|DIR|FILE",
        "help": "for a reader of numbers, a pretrained text recognizer as a second opinion; ppocr downloads PP-OCRv6",
    },
    "--test": {"metavar": "PATH", "help": "labelled images to score on, in place of the run's test set"},
    "--unfamiliar": {
        "nargs": "+",
        "action": "extend",
        "default": [],
        "metavar": "PATH",
        "help": "extra out-of-distribution (OOD) sets to score on",
    },
}
COMMANDS = {
    "train": "Train an evidential classifier.",
    "evaluate": "Measure a run's accuracy and uncertainty, and write its report.",
    "calibrate": 'Set the rule for "unknown" on your images, with a guaranteed error rate, in a new run.',
    "audit": "Rank a dataset's labels by how likely each is to be wrong.",
    "predict": 'Classify images, or say "unknown".',
    "read": 'Read the number in each image, or all those on a page, or say "unknown".',
    "serve": "Serve an HTTP API, and a web page for drawing inputs or reviewing the unknowns.",
    "export": "Write the whole predictor as ONNX.",
    "sweep": "Train a grid of runs. Run it again to finish what is left.",
    "compare": "Compare runs, with the mean and spread over seeds.",
    "ensemble": "Combine the runs of several seeds into a deep ensemble.",
    "dashboard": "Serve the labml dashboard on this machine.",
}


def _add_arguments(parsers: dict[str, ArgumentParser]) -> None:
    def command(name: str, *shared: str) -> Callable[..., object]:
        """Give a command its shared arguments, and return the function that adds its own."""
        for argument in shared:
            parsers[name].add_argument(argument, **SHARED[argument])
        return parsers[name].add_argument

    add = command("train", "--data")
    add("options", nargs="*", metavar="key=value", help="options to set; --list shows them all")
    add("--config", metavar="NAME|FILE", help="a preset, such as best or fast, or a YAML file")
    add("--out", metavar="DIR", help="the run's folder (default: a new one in logs/evidence_mnist)")
    add("--resume", metavar="RUN", help="continue a stopped run")
    add("--dashboard", action="store_true", help="watch the run on the labml dashboard")
    add("--list", action="store_true", help="list the options and presets")

    add = command("evaluate", "run", "--test", "--unfamiliar", "--prepare", "--device", "--data")
    add("--out", metavar="DIR", help="write the report here; with --test the run is never written to")
    add("--quick", action="store_true", help="skip the rotation, FGSM and corruption studies")

    add = command("calibrate", "run", "--prepare", "--device", "--data")
    add("path", metavar="PATH", help="labelled images that the run has never seen")
    add("--out", metavar="DIR", required=True, help="the calibrated run's folder")
    add("--risk", metavar="R", type=share, help="the highest error rate among accepted images, such as 0.001")
    add(
        "--confidence",
        metavar="C",
        type=share,
        default=0.95,
        help="the confidence level of --risk (default: %(default)s)",
    )
    add("--coverage", metavar="C", type=share, help="the share of images to accept, in place of --risk")
    add("--sets", metavar="C", type=share, help="add conformal sets that hold the true class with this probability")

    add = command("audit", "--format", "--data")
    add("options", nargs="*", metavar="key=value", help="dataset=PATH, and any option of edl train")
    add("--config", metavar="NAME|FILE", help="the preset or YAML file for each fold's model (default: fast)")
    add("--html", metavar="FILE", type=optional_path, help="also write a page that shows the suspect labels")

    add = command("predict", "run", "paths", "--format", "--sheet", "--prepare", "--device", "--data")
    add("--explain", action="store_true", help="also show the threshold that applied, and the nearest training images")
    add("--coverage", metavar="SHARE", help="the share of in-distribution images to accept, such as 0.99")

    add = command("read", "run", "paths", "--format", "--sheet", "--device")
    add("--digits", metavar="N", type=int, help="how many digits every number has, if that is known")
    add("--table", action="store_true", help="each image is a page: read all its numbers, in rows and columns")
    add("--out", metavar="FILE", type=optional_path, help="with --table, the spreadsheet to write: .xlsx or .csv")

    add = command("serve", "run", "--device")
    add("--port", metavar="N", default="5006", help="default: %(default)s")
    add("--host", metavar="ADDRESS", help="the address to listen on; one that others can reach needs EDL_TOKEN")
    add("--review", metavar="PATH", help="images to review: you label those that the model calls unknown")
    add("--labelled", metavar="DIR", help="the folder where reviewed images are copied, sorted by label")
    add("--sample", metavar="N", type=int, help="review N random images instead, as a sample to calibrate on")
    add("--table", action="store_true", help="the images are pages: review their cells, and download the spreadsheet")

    add = command("export", "run")
    add("--onnx", metavar="FILE", required=True, help="the file to write")

    add = command("sweep", "--data")
    add("options", nargs="*", metavar="key=a,b,c", help="the values to try; every combination is trained")
    add("--config", metavar="A,B", action="append", default=[], help='presets or YAML files; "default" means no preset')
    add("--out", metavar="DIR", default="logs/sweep", help="the runs' parent folder (default: %(default)s)")
    add("--experiment", metavar="FILE", type=optional_path, help="train your edited copy of experiment.py")
    add("--jobs", metavar="N", type=int, help="runs at a time (default: one for each GPU or core)")

    add = command("compare", "--test", "--unfamiliar", "--device", "--data")
    add("runs", nargs="+", metavar="RUN", help="runs, or folders of runs")
    add("--columns", metavar="A,B", help="the metrics to show, such as accuracy,nll,auroc,fpr95")
    add("--format", choices=("table", "markdown", "latex", "csv", "html"), default="table")
    add("--html", metavar="FILE", type=optional_path, help="also write a page with the runs' curves overlaid")

    add = command("ensemble", "--device", "--data")
    add("runs", nargs="+", metavar="RUN", help="runs that differ only in their seed")
    add("--out", metavar="DIR", required=True, help="the ensemble's own run folder")

    add = command("dashboard")
    add("runs", nargs="*", metavar="RUN", help="runs, or folders of runs, to add (default: those in logs)")
    add("--port", metavar="N", default="5005", help="default: %(default)s")
    add("--restore", action="store_true", help="list again the runs that were deleted on the dashboard")

    for name in ("evaluate", "audit", "predict", "read", "export", "compare"):
        command(name, "--overwrite")
    for name in ("train", "evaluate", "calibrate", "read", "serve"):
        command(name, "--recognizer")
    for name in ("predict", "read", "serve"):
        parsers[name].set_defaults(device="cpu")
    for name in COMMANDS:
        add = parsers[name].add_argument
        add("--code", metavar="FILE", action="append", default=[], help="import your file of @edl.register parts first")


def parse_arguments(argv: list[str], is_experiment: bool) -> Namespace:
    """Parse the command line. The result's `command` is one of `COMMANDS`, and "train" for experiment.py."""
    top = ArgumentParser(prog="edl", description='An evidential classifier: a network that says "I don\'t know".')
    subparsers = top.add_subparsers(metavar="COMMAND", required=True)
    for name, meaning in COMMANDS.items():
        subparsers.add_parser(name, help=meaning, description=meaning, allow_abbrev=False).set_defaults(command=name)
    _add_arguments(subparsers.choices)
    if is_experiment:
        subparsers.choices["train"].prog = "python experiment.py"
        argv = ["train", *argv]
    if not argv or argv[0] not in COMMANDS:
        return top.parse_args(argv or ["--help"])

    # Only a command's own parser lets key=value stand among the flags.
    parser = subparsers.choices[argv[0]]
    arguments, unknown = parser.parse_known_intermixed_args(argv[1:])
    if unknown:
        flag = unknown[0].partition("=")[0]
        if "options" in arguments and flag.lstrip("-") in FIELDS:
            parser.error(f"unknown argument {flag}. Write it as {flag.lstrip('-')}=VALUE.")
        parser.error(f"unknown argument {flag}.{suggestion(flag, parser._option_string_actions)}")
    return arguments

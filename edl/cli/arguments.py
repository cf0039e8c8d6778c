"""The commands and their flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from edl.cli import commands
from edl.errors import suggestion
from edl.options import FIELDS


def _data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        metavar="DIR",
        help="folder of the named sets (default: $EDL_DATA, or the cache), or where a run's data moved to",
    )


def _device(parser: ArgumentParser, default: str = "auto") -> None:
    parser.add_argument("--device", default=default, help="auto, cpu, mps, cuda or cuda:N (default: %(default)s)")


def _train(parser: ArgumentParser) -> None:
    parser.add_argument("options", nargs="*", metavar="key=value", help="overrides; --list shows them all")
    parser.add_argument("--config", metavar="NAME|FILE", help="a preset, such as best or fast, or a YAML file")
    _data(parser)
    parser.add_argument("--out", metavar="DIR", help="the run's folder (default: a new one in logs/evidence_mnist)")
    parser.add_argument("--resume", metavar="RUN", help="continue a stopped run")
    parser.add_argument("--dashboard", action="store_true", help="watch the run on the labml dashboard")
    parser.add_argument("--list", action="store_true", help="list the options and presets")


def _prepare(parser: ArgumentParser) -> None:
    parser.add_argument("--prepare", choices=("auto", "always", "never"), default="auto", help="cut out the digit")


def _scored_sets(parser: ArgumentParser) -> None:
    parser.add_argument("--test", metavar="PATH", help="labelled images to score on, in place of the run's test set")
    parser.add_argument(
        "--unfamiliar", nargs="+", action="extend", default=[], metavar="PATH", help="more unfamiliar sets"
    )
    _device(parser)
    _data(parser)


def _evaluate(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    _scored_sets(parser)
    parser.add_argument("--out", metavar="DIR", help="write the report here; with --test the run is never written to")
    parser.add_argument("--quick", action="store_true", help="leave out the attack and the altered images")
    _prepare(parser)


def _calibrate(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("path", metavar="PATH", help="labelled images that the run has never seen")
    parser.add_argument("--out", metavar="DIR", required=True, help="the calibrated run's folder")
    parser.add_argument(
        "--risk", metavar="R", type=share, help="the most that may be wrong among answers, such as 0.001"
    )
    parser.add_argument("--confidence", metavar="C", type=share, default=0.95, help="in that risk (default: 0.95)")
    parser.add_argument("--coverage", metavar="C", type=share, help="in place of --risk, the share to answer")
    parser.add_argument("--sets", metavar="C", type=share, help="add candidates that hold the true class this often")
    _prepare(parser)
    _device(parser)
    _data(parser)


def share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _audit(parser: ArgumentParser) -> None:
    parser.add_argument("options", nargs="*", metavar="key=value", help="dataset=PATH, and any option of edl train")
    parser.add_argument("--config", metavar="NAME|FILE", help="the recipe of the models that judge (default: fast)")
    parser.add_argument("--format", choices=("table", "json", "csv"), default="table")
    parser.add_argument("--html", metavar="FILE", help="also write a page that shows the suspects")
    _data(parser)


def _answering(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="pictures, arrays, CSV or Parquet; or folders or archives of them"
    )
    parser.add_argument("--format", choices=("table", "json", "csv"), default="table")
    parser.add_argument("--sheet", metavar="FILE", help="draw the inputs and answers to a .png, .jpg, .pdf or .svg")
    _device(parser, "cpu")


def _predict(parser: ArgumentParser) -> None:
    _answering(parser)
    parser.add_argument("--coverage", metavar="SHARE", help="the share of familiar images to answer, such as 0.99")
    _prepare(parser)


def _read(parser: ArgumentParser) -> None:
    _answering(parser)
    parser.add_argument("--digits", metavar="N", type=int, help="the length of every number, where that is known")


def _export(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--onnx", metavar="FILE", required=True)


def _sweep(parser: ArgumentParser) -> None:
    parser.add_argument("options", nargs="*", metavar="key=a,b,c")
    parser.add_argument(
        "--config", metavar="A,B", action="append", default=[], help='presets or files; "default" is none'
    )
    parser.add_argument(
        "--out", metavar="DIR", default="logs/sweep", help="the runs' parent folder (default: %(default)s)"
    )
    parser.add_argument("--jobs", metavar="N", type=int, help="runs at a time (default: one for each GPU or core)")
    _data(parser)


def _compare(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="runs, or folders of runs")
    parser.add_argument("--format", choices=("table", "markdown", "latex", "csv", "html"), default="table")
    parser.add_argument("--html", metavar="FILE", help="also write the page with overlaid curves")
    _scored_sets(parser)


def _ensemble(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="runs that differ only in their seed")
    parser.add_argument("--out", metavar="DIR", required=True, help="the ensemble's own run folder")
    _device(parser)
    _data(parser)


def _dashboard(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help="runs, or folders of runs, to add (default: those in logs)"
    )
    parser.add_argument("--port", metavar="N", default="5005", help="default: %(default)s")
    parser.add_argument("--restore", action="store_true", help="also list those that were deleted on the page")


def _serve(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--port", metavar="N", default="5006", help="default: %(default)s")
    parser.add_argument("--review", metavar="PATH", help="pictures whose unknowns are to be labelled")
    parser.add_argument("--labelled", metavar="DIR", help="the folder that gets a copy of each, by class")
    _device(parser, "cpu")


COMMANDS = {
    "train": (_train, "Train an evidential classifier."),
    "evaluate": (_evaluate, "Measure a run's accuracy and uncertainty, and write its report."),
    "calibrate": (_calibrate, 'Write a run whose "unknown" keeps a promised error rate on your images.'),
    "audit": (_audit, "Rank a set's labels by how likely each is to be wrong."),
    "predict": (_predict, 'Classify images, or say "unknown".'),
    "read": (_read, 'Read a handwritten number of several digits, or say "unknown".'),
    "serve": (_serve, "Open a page to draw a digit or review the unknowns, and answer other programs."),
    "export": (_export, "Write the whole predictor as ONNX."),
    "sweep": (_sweep, "Train a grid of runs. Run it again to finish what is left."),
    "compare": (_compare, "Set runs side by side, with mean and spread over seeds."),
    "ensemble": (_ensemble, "Pool the runs of several seeds into one model."),
    "dashboard": (_dashboard, "Serve the labml dashboard on this machine."),
}


def parse_arguments(argv: list[str], experiment: Callable[[Any], None] | None) -> Namespace:
    top = ArgumentParser(prog="edl", description='An evidential classifier: a network that says "I don\'t know".')
    subparsers = top.add_subparsers(metavar="COMMAND", required=True)
    parsers = {}
    for name, (add_flags, meaning) in COMMANDS.items():
        parsers[name] = subparsers.add_parser(name, help=meaning, description=meaning, allow_abbrev=False)
        parsers[name].set_defaults(command=getattr(commands, name), experiment=experiment)
        add_flags(parsers[name])
        parsers[name].add_argument(
            "--code", metavar="FILE", action="append", default=[], help="import your file of @edl.register parts first"
        )
    if experiment:
        parsers["train"].prog, argv = "python experiment.py", ["train", *argv]
    if not argv or argv[0] not in parsers:
        return top.parse_args(argv or ["--help"])

    parser = parsers[argv[0]]
    arguments, unknown = parser.parse_known_intermixed_args(argv[1:])
    if unknown:
        flag = unknown[0].partition("=")[0]
        is_option = argv[0] in ("train", "sweep", "audit") and flag.lstrip("-") in FIELDS
        hint = (
            f" Write it as {flag.lstrip('-')}=VALUE." if is_option else suggestion(flag, parser._option_string_actions)
        )
        parser.error(f"unknown argument {flag}.{hint}")
    return arguments

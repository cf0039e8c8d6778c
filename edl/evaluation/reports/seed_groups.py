"""Grouping the runs of a comparison that differ only in their seed, and naming each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edl.runs.config_files import presets
from edl.runs.folder import RunFolder
from edl.runs.options import Options, RunOptions
from edl.runs.resolution import layered

MOST_OPTIONS_IN_NAME = 2
MOST_FOLDERS_IN_NAME = 3


class ComparedRun(NamedTuple):
    folder: RunFolder
    options: RunOptions
    results: dict[str, Any]


@dataclass(eq=False)
class Group:
    """Runs that differ only in their seed."""

    options: dict[str, Any]
    folders: list[RunFolder]
    results: list[dict[str, Any]]

    def accepts(self, options: dict[str, Any], folder: RunFolder) -> bool:
        """Return whether a run belongs in this group.

        A repeat of a seed does not: it was trained in another way or on another machine, and is no new sample.
        """
        if options != self.options:
            return False
        if options["members"] > 1 or options["promise"] != "none":  # ensembles and calibrated runs inherit a seed
            return True
        return folder.read_config().get("seed") not in [each.read_config().get("seed") for each in self.folders]

    @property
    def recipe(self) -> dict[str, Any]:
        """The options without the two entries that identify the training step and the data."""
        return {name: value for name, value in self.options.items() if name not in ("step", "images")}

    @property
    def experiment(self) -> str:
        """The name of the edited file that trained these runs, or "" for the project's own."""
        return Path(self.folders[0].read_info().get("experiment", "")).name

    @property
    def folder_names(self) -> str:
        names = [folder.name for folder in self.folders]
        return ", ".join(names) if len(names) <= MOST_FOLDERS_IN_NAME else f"{names[0]} and {len(names) - 1} more"


def group_by_options(compared: Sequence[ComparedRun]) -> list[Group]:
    """Group the runs that share their options, ensemble size, guarantees, training step and data."""
    groups: list[Group] = []
    # Each recipe numbers its data fingerprints separately, since the options change the images too.
    fingerprints: dict[str, dict[Any, int]] = {}
    for folder, run_options, results in compared:
        guarantees = " ".join(f"{kind} {each['level']:g}" for kind, each in results.get("promises", {}).items())
        options, info = run_options.recipe(), folder.read_info()
        known = fingerprints.setdefault(repr(options), {})
        options |= {"members": results.get("members", 1), "promise": guarantees or "none"}
        options["step"] = info.get("step", "unrecorded")
        options["images"] = known.setdefault(info.get("fingerprint"), len(known) + 1)
        group = next((group for group in groups if group.accepts(options, folder)), None)
        if group is None:
            group = Group(options, [], [])
            groups.append(group)
        group.folders.append(folder)
        group.results.append(results)
    return groups


def differing_options(groups: Sequence[Group]) -> list[str]:
    """Return the names of the options whose value is not the same in every group."""
    names = dict.fromkeys(name for group in groups for name in group.options)
    differing = [name for name in names if len({repr(group.options.get(name)) for group in groups}) > 1]
    if {"coverage", "guard_rare"} <= set(differing):  # setting coverage also sets guard_rare
        differing.remove("guard_rare")
    return differing


def name_of(group: Group, groups: Sequence[Group]) -> str:
    """Name a group by the options that differ, or if there are many, by its nearest preset and its changes.

    A group that no option tells apart is named by its folders, and so is a wrapped network.
    """
    has_twin = sum(other.recipe == group.recipe for other in groups) > 1
    if has_twin or len(groups) == 1 or group.folders[0].is_wrapped:
        return group.folder_names
    differing = [name for name in differing_options(groups) if name not in ("step", "images")]
    shown = [name for name in differing if name in group.options]
    words = []
    if len({other.experiment for other in groups}) > 1 and group.experiment:
        words.append(group.experiment)
    if len(differing) > MOST_OPTIONS_IN_NAME or not (shown or words):
        preset, departures = _nearest_preset(group)
        shown = [name for name in shown if name in departures]
        if preset or not words:
            words.append(preset or "default")
    return " ".join([*words, *(f"{name}={group.options[name]}" for name in shown)])


def _nearest_preset(group: Group) -> tuple[str | None, list[str]]:
    """Return the preset from which a group departs least (None for the defaults), and the options that depart."""
    departures = {}
    for preset in [None, *presets()]:
        base = Options().changed(layered(preset, {}).values).flat() | {"members": 1, "promise": "none"}
        departures[preset] = [name for name, value in group.recipe.items() if value != base.get(name)]
    nearest = min(departures, key=lambda preset: len(departures[preset]))
    return nearest, departures[nearest]

"""Converting charts between our stored format (series by name) and labml-app's (series by position)."""

from typing import Any

Chart = dict[str, Any]

DEFAULT_SETTINGS = {
    "chart_type": 0,
    "step_range": [-1, -1],
    "focus_smoothed": False,
    "smooth_value": 0.0,
    "smooth_function": "exponential",
}
ACCURACY = ["accuracy."]  # a name that ends in a dot matches every series with that prefix
DEFAULT_CHARTS = {
    "Loss": "loss.",
    "Uncertainty u: right (succ) and wrong (fail)": "u.",
    "Top probability: right (succ) and wrong (fail)": "prob.",
    "KL weight": "annealing_coef.",
}


def default_charts(started: float) -> dict[str, Chart]:
    """Return the charts that follow the accuracy chart. Their times decrease, as the page shows the newest first."""
    return {
        prefix.rstrip("."): {"name": name, "description": "", "created_time": started - index, "series": [prefix]}
        for index, (name, prefix) in enumerate(DEFAULT_CHARTS.items())
    }


def by_position(chosen: list[str], names: list[str]) -> list[int]:
    """Return labml-app's selection: 1 for each of `names` that is chosen, and -1 for the others."""
    prefixes = tuple(each for each in chosen if each.endswith("."))
    return [1 if name in chosen or name.startswith(prefixes) else -1 for name in names]


def by_name(selection: list[int], names: list[str], before: list[str]) -> list[str]:
    """Return the names that labml-app's selection marks as chosen, in place of those chosen `before`.

    A series that does not exist yet cannot have been switched off. So a prefix stays while all its series are on, and a
    training curve brings the validation curve that the first epoch's end will add.
    """
    chosen = [name for name, state in zip(names, selection, strict=False) if state == 1]
    switched_off = set(names) - set(chosen)
    kept = [each for each in before if not any(name.startswith(each) for name in switched_off)]
    to_come = [f"{name.removesuffix('.train')}.valid" for name in chosen if name.endswith(".train")]
    if any(name.endswith(".valid") for name in names):
        to_come = []
    return list(dict.fromkeys([*chosen, *kept, *to_come]))


def is_empty(chart: Chart, names: list[str]) -> bool:
    """Return whether a run has begun to track, but has none of a chart's series, as a reader has no KL weight."""
    return bool(names and chart["series"]) and 1 not in by_position(chart["series"], names)


def preferences_of(chart: Chart, names: list[str]) -> dict[str, Any]:
    """Convert a stored chart to labml-app's preferences."""
    settings = {key: chart.get(key, default) for key, default in DEFAULT_SETTINGS.items()}
    return settings | {"series_preferences": by_position(chart.get("series", ACCURACY), names)}


def chart_of(preferences: dict[str, Any], names: list[str], before: Chart) -> Chart:
    """Convert labml-app's preferences to a stored chart, which replaces the one `before`."""
    # Prefer the page's own list of names: series may have been added since it loaded.
    names = preferences.get("series_names") or names
    series = by_name(preferences.get("series_preferences", []), names, before.get("series", ACCURACY))
    return {key: preferences[key] for key in DEFAULT_SETTINGS if key in preferences} | {"series": series}

"""A chart as it is stored, with its series by name; and as labml-app's page takes it, with them by position."""

from typing import Any

Chart = dict[str, Any]

SETTINGS = {
    "chart_type": 0,
    "step_range": [-1, -1],
    "focus_smoothed": False,
    "smooth_value": 0.0,
    "smooth_function": "exponential",
}
ACCURACY = ["accuracy."]  # a name that ends in a dot stands for all that start so
FIRST_CHARTS = {
    "Loss": "loss.",
    "Uncertainty u: right (succ) and wrong (fail)": "u.",
    "Top probability: right (succ) and wrong (fail)": "prob.",
    "KL weight": "annealing_coef.",
}


def first_charts(started: float) -> dict[str, Chart]:
    """After accuracy's. The page puts the newest first."""
    return {
        prefix.rstrip("."): {"name": name, "description": "", "created_time": started - place, "series": [prefix]}
        for place, (name, prefix) in enumerate(FIRST_CHARTS.items())
    }


def by_position(chosen: list[str], names: list[str]) -> list[int]:
    prefixes = tuple(each for each in chosen if each.endswith("."))
    return [1 if name in chosen or name.startswith(prefixes) else -1 for name in names]


def by_name(selection: list[int], names: list[str]) -> list[str]:
    return [name for name, state in zip(names, selection, strict=False) if state == 1]


def preferences_of(chart: Chart, names: list[str]) -> dict[str, Any]:
    settings = {key: chart.get(key, default) for key, default in SETTINGS.items()}
    return settings | {"series_preferences": by_position(chart.get("series", ACCURACY), names)}


def chart_of(preferences: dict[str, Any], names: list[str]) -> Chart:
    """The page names the series that it had, which may be fewer than there are by now."""
    series = by_name(preferences.get("series_preferences", []), preferences.get("series_names") or names)
    return {key: preferences[key] for key in SETTINGS if key in preferences} | {"series": series}

"""The page of `edl compare`."""

from edl.reporting.comparison import KEY, Comparison, Group, letter_of
from edl.reporting.curves import overlaid_curves
from edl.reporting.page import Picture, render_page
from edl.reporting.style import rendered, styled


def comparison_page(comparison: Comparison) -> str:
    curves = {group: [folder.read_metrics() for folder in group.folders] for group in comparison.groups}
    trained = [group for group in comparison.groups if any(curves[group])]

    def picture(key: str, title: str, groups: list[Group]) -> Picture:
        numbers = {group: comparison.groups.index(group) for group in groups}
        lines = {
            number: (f"{letter_of(number)}: {comparison.name_of(group)}", curves[group])
            for group, number in numbers.items()
        }
        figure = overlaid_curves(lines, f"{key}.valid", title.partition(":")[0])
        return Picture(f"Validation {title}", "A line for each seed.", rendered(figure))

    with styled():
        titles = {"accuracy": "accuracy", "u.succ": "u when right", "u.fail": "u when wrong"}
        pictures = [picture(key, title, trained) for key, title in titles.items() if trained]
        # Different losses have different scales.
        for loss in dict.fromkeys(group.options["loss_func"] for group in trained):
            pictures.append(
                picture("loss", f"loss: {loss}", [each for each in trained if each.options["loss_func"] == loss])
            )
    tables = {"figures": comparison.figures(), "runs": comparison.runs(), "options": comparison.options()}
    return render_page(
        "comparison.html", title="Comparison", verdict=comparison.verdict(), key=KEY, pictures=pictures, **tables
    )

"""Results in words: a three-sentence summary, and the text that `edl evaluate` prints."""

from typing import Any

from edl.core.intervals import wilson_interval
from edl.errors import printable
from edl.evaluation.reports import tables

MOST_CLASSES_PRINTED = 30


def results_text(results: dict[str, Any]) -> str:
    parts = [tables.paragraph(verdict(results)), tables.metrics_table(results, explained=False).as_text()]
    if len(results["classes"]) <= MOST_CLASSES_PRINTED:
        parts.append(tables.class_table(results).as_text())
    if "unfamiliar" in results:
        parts.append(tables.ood_table(results).as_text())
    for name in results["skipped"]:
        parts[-1] += f"\n{printable(tables.set_title(name))}: skipped, as it is not available"
    if "unfamiliar" in results:
        parts += [tables.paragraph(tables.OOD_NOTE), tables.ranking_table(results).as_text()]
    return "\n\n".join(parts)


def verdict(results: dict[str, Any]) -> str:
    """Summarise the results in three sentences: accuracy, coverage with selective error, and OOD detection."""
    first, second = accuracy_sentence(results, "The top class"), answers_sentence(results, "risk")
    return f"{first} {second} {_ood_sentence(results)}"


def accuracy_sentence(results: dict[str, Any], subject: str) -> str:
    """State the accuracy and its interval. `subject` is what is right or wrong, such as "The top class"."""
    accuracy, count = results["test"]["accuracy"], results["test"]["images"]
    images = f"images of {results['scored_on']}" if "scored_on" in results else "test images"
    images = images.replace("images of the ", "")  # `edl calibrate` describes its images instead of giving a path
    interval = tables.interval_of(round(accuracy * count), count)
    return f"{subject} is right for {accuracy:.1%} of {count:,} {images} ({interval})."


def answers_sentence(results: dict[str, Any], guarantee_kind: str) -> str:
    """State the coverage and the selective error, and compare that error with the guaranteed risk, if any."""
    answered, wrong = tables.answered_counts(results)
    if not answered:
        return "It answers none of them."
    sentence = (
        f"It answers {results['test']['coverage']:.1%} of them, and {1000 * wrong / answered:.1f} in 1,000 of those "
        f"answers are wrong ({wrong:,} of {answered:,})"
    )
    if guarantee_kind not in results["promises"]:
        return f"{sentence}."
    risk = results["promises"][guarantee_kind]["level"]
    if wrong <= risk * answered:
        standing = "within"
    elif wilson_interval(wrong, answered)[0] > risk:
        standing = "clearly over"
    else:
        standing = "over, though perhaps by chance,"
    return f"{sentence}, {standing} the {1000 * risk:g} that were guaranteed."


def _ood_sentence(results: dict[str, Any]) -> str:
    shares = {name: each["unknown"] for name, each in results.get("unfamiliar", {}).items()}
    if not shares:
        return "It has not yet been tested on out-of-distribution (OOD) images."
    worst = min(shares, key=lambda name: shares[name])
    among = f", the hardest of {len(shares)} out-of-distribution (OOD) sets" if len(shares) > 1 else ""
    return f'It says "unknown" to {shares[worst]:.1%} of {tables.set_title(worst)}{among}.'

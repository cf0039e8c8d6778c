"""Results in three plain sentences."""

from typing import Any

from edl.core.intervals import wilson_interval
from edl.reporting.tables import answered_counts, set_title


def verdict(results: dict[str, Any]) -> list[str]:
    test = results["test"]
    count, (answered, wrong) = test["images"], answered_counts(results)
    low, high = wilson_interval(round(test["accuracy"] * count), count)
    where = f"images of {results['scored_on']}" if "scored_on" in results else "test images"
    subject = "The whole number" if "of_numbers" in results else "The best class"
    first = (
        f"{subject} is right for {test['accuracy']:.1%} of {count:,} {where.replace('images of the ', '')} "
        f"(95% interval {100 * low:.1f} to {high:.1%})."
    )
    if not answered:
        return [first, "It answers none of them.", _of_unfamiliar(results)]
    second = (
        f"It answers {test['coverage']:.1%} of them, and {1000 * wrong / answered:.1f} in 1,000 of those answers are "
        f"wrong ({wrong:,} of {answered:,}){_against_promise(results, wrong, answered)}."
    )
    return [first, second, _of_unfamiliar(results)]


def _against_promise(results: dict[str, Any], wrong: int, answered: int) -> str:
    if not (promise := results.get("promises", {}).get("number_risk" if "of_numbers" in results else "risk")):
        return ""
    promised = f"the {1000 * promise['level']:g} that were promised"
    if wrong <= promise["level"] * answered:
        return f", within {promised}"
    is_clear = wilson_interval(wrong, answered)[0] > promise["level"]
    return f", {'clearly over' if is_clear else 'over, though perhaps by chance,'} {promised}"


def _of_unfamiliar(results: dict[str, Any]) -> str:
    shares = {name: each["unknown"] for name, each in results.get("unfamiliar", {}).items()}
    if "of_numbers" in results:
        return f"The other {1 - results['test']['coverage']:.1%} are left for a person to read."
    if not shares:
        return "It has not yet been tried on unfamiliar images."
    worst = min(shares, key=shares.__getitem__)
    among = f", the hardest of {len(shares)} unfamiliar sets" if len(shares) > 1 else ""
    return f'It says "unknown" to {shares[worst]:.1%} of {set_title(worst)}{among}.'

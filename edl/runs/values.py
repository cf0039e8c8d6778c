"""Parsers for option values. Each takes text (or lists of text) and raises ValueError with what it expects."""

import math
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

Parser = Callable[[Any], Any]


def integer(low: int, high: int = 2**31 - 1) -> Parser:
    def parse(raw: Any) -> int:
        value = _float(raw)
        if not (low <= value <= high and value == int(value)):
            raise ValueError(f"a whole number from {low} to {high}")
        return int(value)

    return parse


def number(meaning: str, accepts: Callable[[float], bool]) -> Parser:
    def parse(raw: Any) -> float:
        value = _float(raw)
        if not (math.isfinite(value) and accepts(value)):
            raise ValueError(meaning)
        return value

    return parse


positive = number("a number above 0", lambda value: value > 0)
non_negative = number("a number, 0 or more", lambda value: value >= 0)
share = number("a number from 0 up to, but not including, 1", lambda value: 0 <= value < 1)
coverage = number("a share above 0 and at most 1, such as 0.95", lambda value: 0 < value <= 1)


def boolean(raw: Any) -> bool:
    word = text(raw).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def text(raw: Any) -> str:
    if not isinstance(raw, str):
        raise ValueError("one value, not a list")
    return raw.strip()


def names(raw: Any) -> list[str]:
    items = raw if isinstance(raw, list) else text(raw).strip("[]()").split(",")
    found = [name for item in items if (name := text(item))]
    if len(found) == 1 or len(set(found)) < len(found):
        raise ValueError("two or more different class names, such as 0,1,2")
    return found


def knots(raw: Any) -> list[list[float]]:
    """A schedule, as Python or YAML would write it. A lone number is a constant."""
    parts = [part for item in _listed(raw) for part in _listed(item)]
    words = re.findall(r"[^\s,()\[\]]+", " ".join(part if isinstance(part, str) else "?" for part in parts))
    numbers = [_float(word) for word in (["0", *words] if len(words) == 1 else words)]
    fractions, values = numbers[::2], numbers[1::2]
    in_range = all(0 <= fraction <= 1 for fraction in fractions) and all(0 <= value < math.inf for value in values)
    if not (values and len(fractions) == len(values) and in_range and fractions == sorted(fractions)):
        raise ValueError("a number, or (fraction of the run, value) pairs in order, such as [(0, 0), (0.5, 1)]")
    return [[fraction, value] for fraction, value in zip(fractions, values, strict=True)]


def device(raw: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", text(raw)):
        raise ValueError("auto, cpu, mps, cuda or cuda:N")
    return text(raw)


def address(raw: Any) -> str:
    url = text(raw)
    if url and not (re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url) and urlsplit(url).port != 0):
        raise ValueError("an address such as http://HOST:5005/api/v1/default, without a password or a query")
    return url


def _listed(raw: Any) -> list[Any]:
    return raw if isinstance(raw, list) else [raw]


def _float(raw: Any) -> float:
    try:
        return float(raw)
    except (TypeError, ValueError):
        return math.nan

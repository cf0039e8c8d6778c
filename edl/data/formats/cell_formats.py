"""Render a workbook's cell as a spreadsheet program shows it, from its value and its number format."""

import datetime
import decimal
import re

from edl.data.formats.label_columns import UNRENDERED

# Quoted text, an escaped character, a bracket, padding or fill, a run of one date letter, or any other character.
TOKEN = re.compile(r'"[^"]*"|\\.|\[[^]]*\]|[_*].|(?i:general|y+|m+|d+|h+|s+)|.', re.DOTALL)
DIGIT_PLACES = ("0", "#")
CURRENCY_SIGNS = "$€£¥₹₩₽"
LOCAL_DATES = ("mm-dd-yy", "m/d/yy h:mm")  # the built-in formats that each country's Excel shows in its own way


class _UnknownFormatError(Exception):
    """Raised for a number format that this module cannot render."""

    pass


def cell_as_shown(value: object, number_format: str) -> str:
    """Return the cell's text, without any currency, or unit after a number.

    If the format cannot be rendered, return the plain value followed by `UNRENDERED` and the format. Such a cell is
    refused as a label, and does no harm in another column.
    """
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    try:
        if isinstance(value, int | float):
            return _number(value, number_format)
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            return _date(value, number_format)
    except _UnknownFormatError:
        return f"{value}{UNRENDERED}{number_format}"
    return str(value)


def _sections(number_format: str) -> list[list[str]]:
    """Split a format into tokens for positive, negative and zero values. Drop colours, locales, currencies, padding."""
    sections: list[list[str]] = [[]]
    for token in TOKEN.findall(number_format):
        if re.fullmatch(r"\[([<>=].*|[hms]+|\$-(F[48]00|x-sys.*))\]", token, re.IGNORECASE):
            raise _UnknownFormatError  # a condition, a duration, or the system's own format
        if token == ";":
            sections.append([])
        elif not (token[0] in "[_*" and len(token) > 1):
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    """Return the text that a token prints, without its quotes or backslash."""
    return token[1:-1] if token[0] == '"' else token.removeprefix("\\")


def _number(value: float, number_format: str) -> str:
    sections = _sections(number_format)
    sign = "-" if value < 0 else ""
    tokens = sections[0]
    if value < 0 and len(sections) > 1:
        sign = ""  # the negative section prints its own
        tokens = sections[1]
    elif value == 0 and len(sections) > 2:
        tokens = sections[2]

    places = [index for index, token in enumerate(tokens) if token in (*DIGIT_PLACES, ".", "@") or _is_general(token)]
    if not places:  # such as "yes";"yes";"no"
        return sign + "".join(token.replace("?", " ") for token in map(_literal, tokens)).strip()
    start, end = places[0], places[-1] + 1
    before, pattern, after = tokens[:start], tokens[start:end], tokens[end:]
    if {"?", "E", "e"} & set(tokens) or after[:1] == [","]:
        raise _UnknownFormatError  # a fraction, an exponent, or a number shown in thousands

    number = abs(decimal.Decimal(f"{value:.15g}" if isinstance(value, float) else value))
    number *= 100 ** tokens.count("%")
    is_plain = len(pattern) == 1 and pattern[0] not in DIGIT_PLACES
    digits = f"{number.normalize():f}" if is_plain else _digits(number, pattern)
    prefix = "".join(map(_literal, before))
    suffix = "".join(map(_literal, after))
    prefix = re.sub(rf"[{CURRENCY_SIGNS}] *|^[A-Z]{{3}} +", "", prefix)
    suffix = re.sub(rf" *[{CURRENCY_SIGNS}]| +[^\W\d]+\.?$", "", suffix)
    if not digits.strip("0.,"):  # a value that rounds to zero shows no minus
        sign = ""
    return f"{sign}{prefix}{digits}{suffix}".strip()


def _is_general(token: str) -> bool:
    return token.lower() == "general"


def _digits(number: decimal.Decimal, pattern: list[str]) -> str:
    """Fill a pattern such as #,##0.00 or 000-0000. Only an unquoted, unescaped point is the decimal point."""
    point = pattern.index(".") if "." in pattern else len(pattern)
    whole_pattern, fraction_pattern = pattern[:point], pattern[point + 1 :]
    if any(token not in DIGIT_PLACES for token in fraction_pattern):
        raise _UnknownFormatError
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        whole, _, fraction = f"{number:.{len(fraction_pattern)}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(fraction_pattern.count("0"), "0")
    whole = whole.lstrip("0").zfill(whole_pattern.count("0"))

    if "," in whole_pattern:
        if any(token not in (*DIGIT_PLACES, ",") for token in whole_pattern):
            raise _UnknownFormatError
        shown = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    else:
        shown = ""
        for token in reversed(whole_pattern):  # digits fill it from the right
            if token in DIGIT_PLACES:
                shown = whole[-1:] + shown
                whole = whole[:-1]
            else:
                shown = _literal(token) + shown
        shown = whole + shown
    return f"{shown}.{fraction}" if fraction else shown


def _date(value: object, number_format: str) -> str:
    """Render a date or time in figures. Names of months and days are refused: they depend on the user's language."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date(1899, 12, 30), value)
    if number_format in LOCAL_DATES or not isinstance(value, datetime.datetime):
        raise _UnknownFormatError
    tokens = _sections(number_format)[0]
    codes = [token.lower() for token in tokens if token[0].lower() in "ymdhs"]
    shown = ""
    index = 0  # of the current token in `codes`
    for token in tokens:
        kind = token[0].lower()
        if kind in "ymdhs":
            # Beside hours or seconds, m is the minute.
            is_minute = codes[index - 1 : index] in (["h"], ["hh"]) or codes[index + 1 : index + 2] in (["s"], ["ss"])
            shown += _date_field(value, token.lower(), is_minute)
            index += 1
        elif token.isalnum():  # AM/PM, parts of a second, an era
            raise _UnknownFormatError
        else:
            shown += _literal(token)
    return shown.strip()


def _date_field(value: datetime.datetime, code: str, is_minute: bool) -> str:
    if code[0] == "y":
        return str(value.year) if len(code) > 2 else f"{value.year % 100:02}"
    if len(code) > 2:
        raise _UnknownFormatError
    fields = {"m": value.minute if is_minute else value.month, "d": value.day, "h": value.hour, "s": value.second}
    return str(fields[code[0]]).zfill(len(code))

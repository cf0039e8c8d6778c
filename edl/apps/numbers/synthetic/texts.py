"""Random texts for synthetic images, and their labels."""

import re
import string
from collections.abc import Sequence

from edl.apps.numbers.alphabet import ALPHABET, CURRENCIES, OOD_SYMBOL
from edl.apps.numbers.synthetic.sampler import Sampler

# Characters that only say how to draw something.
DOUBLE_DASH, LONG_DASH = "⹀", "—"  # both are read as a dash
THIN_SPACE = "\u2009"  # too narrow to part two numbers
FAR = "\t"  # the distance between a number and a sign that stands apart
RAISED, LOWERED = "⁰¹²³⁴⁵⁶⁷⁸⁹", "₀₁₂₃₄₅₆₇₈₉"

LENGTHS = {1: 18, 2: 22, 3: 18, 4: 16, 5: 12, 6: 7, 7: 3, 8: 2, 10: 2}  # number of digits: sampling weight
# Every word has one of these: O, l, S and the like cannot be told from digits, except within a word.
UNLIKE_DIGITS = "AaCcDdEeFfHhKkMmNnPpRrTtUuVvWwXxYy"
CLEAR_IN_PRINT = "BbGgiJLQqSsZz"  # these too, where they are printed
OTHER_SIGNS = "#&+*?@°<>±×÷~^½¼¾§¢µ"
UNITS = ["g", "g", "kg", "m", "cm", "mm", "km", "s", "h", "b", "k", "K", "x", "V", "A", "°", "°C", "'", '"', "*", "pm"]
TRAILING_MARKS = [".", ".", ".", ",", "-", ".-", DOUBLE_DASH, DOUBLE_DASH, LONG_DASH, "/-"]
# The kinds of text, with their sampling weights in handwriting and in print.
KINDS = {
    "number": (620, 330),
    "amount": (45, 190),
    "date": (25, 55),
    "time": (25, 35),
    "with_unit": (40, 70),
    "two_numbers": (30, 50),
    "far_sign": (20, 35),
    "lone_sign": (10, 10),
    "with_ones": (45, 10),
    "word": (85, 130),
    "with_other_signs": (55, 95),
    "foreign": (10, 15),
}


def synthetic_text(sampler: Sampler, is_printed: bool, foreign_digits: Sequence[str] = ()) -> str:
    """Return a random text. `foreign_digits` has a string of digits for each script that can be drawn."""
    (kind,) = sampler.choices(list(KINDS), [weights[is_printed] for weights in KINDS.values()])
    if kind == "amount":
        return _amount(sampler)
    if kind == "date":
        day, month, year = sampler.randint(1, 31), sampler.randint(1, 12), sampler.randint(1900, 2099)
        parts = [f"{day:02}", f"{month:02}"] if sampler.chance(0.75) else [str(day), str(month)]
        parts.insert(sampler.choice([0, 2, 2, 2]), str(year)[sampler.choice([0, 0, 2]) :])
        return sampler.choice("///-.").join(parts)
    if kind == "time":
        hour = format(sampler.randint(0, 24), sampler.choice(["d", "02"]))
        return ":".join([hour, *(f"{sampler.randint(0, 59):02}" for _ in range(sampler.choice([1, 1, 1, 2])))])
    if kind == "with_unit":
        return _with_unit(sampler)
    if kind == "two_numbers":
        first, second = (_digits(sampler, sampler.randint(1, 3)) for _ in range(2))
        fraction = f"{sampler.randint(1, 7)}/{sampler.randint(2, 9)}"
        comma = "," * (is_printed and sampler.chance(0.1))
        return f"{first}{comma} {sampler.choice([second, second, second, fraction])}"
    if kind == "far_sign":
        return sampler.choice("-----$€£") + FAR + _number(sampler).lstrip("-.")
    if kind == "with_ones":
        return sampler.choice(["1", "1", "1", "11", "1{}", "1{}", "{}1", "1{}1"]).format(sampler.randint(0, 9))
    if kind == "lone_sign":
        return sampler.choice(["-", "-", "-", LONG_DASH, *CURRENCIES[:3], "%"])
    if kind == "word":
        return " ".join(_word(sampler) for _ in range(sampler.choice([1, 1, 1, 1, 2])))
    if kind == "with_other_signs":
        return _with_other_signs(sampler, is_printed)
    if kind == "foreign" and foreign_digits:
        return "".join(sampler.choices(sampler.choice(foreign_digits), k=sampler.randint(1, 4)))
    text = _number(sampler)
    return text + sampler.choice(TRAILING_MARKS) if sampler.chance(0.07 if is_printed else 0.2) else text


def label_of(text: str) -> str:
    """Return what a reader should make of a text. Each run of characters outside its alphabet is one OOD symbol."""
    text = re.sub(f"[{DOUBLE_DASH}{LONG_DASH}]", "-", re.sub(f"[{THIN_SPACE}{FAR}]", "", text))
    text = re.sub(r"(?<![0-9,]) | (?![0-9])", "", text)
    return re.sub(f"(?:[^{re.escape(ALPHABET[1:])}][.]?)+", OOD_SYMBOL, text)


def _digits(sampler: Sampler, length: int) -> str:
    digits = sampler.choices(string.digits, k=length)
    if sampler.chance(0.15):  # a leading 1 is the commonest digit, and the easiest to miss
        digits[0] = "1"
    for place in range(1, length):
        if sampler.chance(0.07):  # doubled digits are the hardest to count
            digits[place] = digits[place - 1]
    if length > 2 and sampler.chance(0.2):
        zeros = sampler.randint(2, min(length - 1, 5))
        digits[-zeros:] = "0" * zeros
    return "".join(digits)


def _number(sampler: Sampler) -> str:
    """Return a random number, perhaps with a sign, thousands separators or decimals."""
    (length,) = sampler.choices(list(LENGTHS), list(LENGTHS.values()))
    digits = list(_digits(sampler, length))
    if length > 3 and sampler.chance(0.33):
        separator = sampler.choice(f"...,,{THIN_SPACE}")
        for place in range(length - 3, 0, -3):
            digits.insert(place, separator)
    elif length > 1 and sampler.chance(0.38):
        place = sampler.choice([length - 1, sampler.randint(1, length - 1)])
        digits.insert(place, sampler.choice("....,,,,/"))
    elif length > 1 and sampler.chance(0.04):
        digits.insert(sampler.randint(1, length - 1), "-")
    return sampler.choices(["", "-", "."], [89, 10, 1])[0] + "".join(digits)


def _amount(sampler: Sampler) -> str:
    whole = f"{int(sampler.log_uniform(0.3, sampler.choice([300, 300, 300, 1e6]))):,}"
    amount = f"{whole}.{sampler.choice(['00', f'{sampler.randint(0, 9)}0', _digits(sampler, 2), _digits(sampler, 2)])}"
    if sampler.chance(0.2):
        amount = amount.translate(str.maketrans(".,", ",."))
    elif sampler.chance(0.1):  # as tills print it
        amount = amount.replace(".", f".{THIN_SPACE}")
    return "-" * sampler.chance(0.05) + amount


def _with_unit(sampler: Sampler) -> str:
    """Return an amount with a currency sign, a percent sign or parentheses."""
    number = sampler.choice([_amount, _number])(sampler).lstrip("-.")[:9].rstrip(f".,/-{THIN_SPACE}")
    currency, space = sampler.choice(f"$$€£{CURRENCIES}"), sampler.choice(["", "", " "])
    forms = {
        f"{currency}{space}{number}": 8,
        f"{number}{space}{currency}": 2,
        f"-{currency}{number}": 1,
        f"{number[:5].rstrip('.,/-')}{space}%": 5,
        f"({number})": 5,
        f"({currency}{number})": 1,
        f"{number})": 0.5,
    }
    return sampler.choices(list(forms), list(forms.values()))[0]


def _word(sampler: Sampler) -> str:
    letters = sampler.choices(string.ascii_lowercase, k=sampler.choice([0, 0, 1, 1, 2, 3, 4, 5, 7]))
    letters.insert(sampler.randint(0, len(letters)), sampler.choice(UNLIKE_DIGITS))
    word = "".join(letters)
    if len(word) == 1:
        return word
    return sampler.choice([word, word.upper(), word.capitalize(), word.capitalize()]) + "." * sampler.chance(0.15)


def _with_other_signs(sampler: Sampler, is_printed: bool) -> str:
    """Return a number with something in it or beside it that the alphabet lacks."""
    number, choice = _number(sampler)[:6].rstrip(f".,/-{THIN_SPACE}"), sampler.random()
    if choice < 0.25:
        small = sampler.choice([RAISED, RAISED, RAISED, LOWERED])
        return number + "".join(sampler.choices(small + 2 * small[2:4], k=sampler.choice([1, 1, 2])))
    if choice < 0.5:
        unit = sampler.choice(UNITS)
        is_like_a_digit = unit in CLEAR_IN_PRINT and not is_printed  # only a gap tells such a letter from a digit
        return number + " " * (is_like_a_digit or (unit.isalpha() and sampler.chance(0.5))) + unit
    if choice < 0.56:
        return f"{_digits(sampler, sampler.randint(1, 2))}'{_digits(sampler, sampler.randint(1, 3))}"
    if choice < 0.7:
        return sampler.choice("+++<>±~=#*") + number
    others = UNLIKE_DIGITS + OTHER_SIGNS + CLEAR_IN_PRINT * is_printed
    place = sampler.choice([0, len(number), sampler.randint(0, len(number))])
    return number[:place] + "".join(sampler.choices(others, k=sampler.choice([1, 1, 2]))) + number[place:]

"""The characters that a reader knows, and the number that a text of them stands for. Nothing here needs torch."""

import re

BLANK = "_"  # CTC's blank: a column that holds no character
OOD_SYMBOL = "?"  # stands for any character that is not in the alphabet
MARKS = "-.,/"  # the sign and the separators
GAP = " "  # a space between two numbers
CURRENCIES = "$€£¥₹"
# The classes of a new reader. A stored one may have only the first of them.
ALPHABET = f"{BLANK}0123456789{MARKS}:{GAP}()%{CURRENCIES}"
CLASS_NAMES = {BLANK: "nothing", GAP: "gap"}  # any other class is named by its character
SIGNS = f"-()%{CURRENCIES}"  # these may stand apart from their number
LIKE_DIGITS = "OoIlSsZzGgbq"  # letters that a recognizer of text reads for digits

_CURRENCY = f"[{CURRENCIES}]?"
_UNIT = f"[%{CURRENCIES}]?"
# Gaps count as thousands separators only where a second gap or decimals show that this is one number.
_SPACED = r"[1-9]\d{0,2}(?: \d{3}){2,}(?:[.,]\d+)?|[1-9]\d{0,2} \d{3}[.,]\d+"
_FIGURES = rf"(?:{_SPACED}|[.,]?\d+(?:[{MARKS}:]\d+)*)"
_CLOSING = f"[{MARKS}]{{0,3}}"  # as in 300.- on a cheque
_SIGNED = rf"(?:-{_CURRENCY}|{_CURRENCY}-?){_FIGURES}{_CLOSING}{_UNIT}"
_IN_PARENTHESES = rf"{_CURRENCY}\({_CURRENCY}{_FIGURES}{_UNIT}\){_UNIT}"
ONE_NUMBER = re.compile(f"{_SIGNED}|{_IN_PARENTHESES}", re.ASCII)  # the review's page uses this pattern too
# A label that a person may give for a number. It may have spaces and apostrophes, as 1 1/2 and 5'10 do.
_IN_A_LABEL = f"[{re.escape(ALPHABET[1:])}\\s'’]*"
FIGURES = re.compile(f"{_IN_A_LABEL}[0-9]{_IN_A_LABEL}")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d*)?")  # 12 345 and 12'345


def class_names_of(alphabet: str) -> list[str]:
    return [CLASS_NAMES.get(character, character) for character in alphabet]


def alphabet_of(class_names: list[str]) -> str:
    characters = {name: character for character, name in CLASS_NAMES.items()}
    return "".join(characters.get(name, name) for name in class_names)


def digits_of(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def without_grouping(label: str) -> str:
    """Drop spaces or apostrophes between thousands. Keep those of 1 1/2 and 5'10."""
    return re.sub(r"[\s'’]", "", label) if THOUSANDS.fullmatch(label) else label


def is_in_figures(written: str) -> bool:
    """Return whether a text has a digit, and nothing from outside the alphabet."""
    return set(written) <= set(ALPHABET[1:]) and any(map(str.isdecimal, written))


def is_words(written: str) -> bool:
    """Return whether a text is words: Total, Room 12 or A4. A number with a unit, or with a misread digit, is not."""
    letters = [character for character in written if character.isalpha()]
    if len(letters) < 3 and set(letters) <= set(LIKE_DIGITS):
        return False
    return len(letters) > len(digits_of(written)) or written[0].isalpha()


def is_one_number(written: str) -> bool:
    """Return whether a text is one well-formed number, time or date. 120 80, 9..8 and (25 are not."""
    return bool(ONE_NUMBER.fullmatch(written))


def number_text(written: str) -> str:
    """Return the number with its sign and separators, but no unit. Parentheses mean a minus, as in accounts."""
    text = re.sub(f"[%{CURRENCIES}]", "", written)
    if not is_one_number(written):
        return text
    return text.replace("(", "-").replace(")", "").replace(GAP, "")

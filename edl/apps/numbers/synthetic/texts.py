"""Random texts for synthetic images. Any character other than a digit or a mark stands for an OOD glyph."""

import string

from edl.apps.numbers.synthetic.sampler import Sampler

LENGTHS = {1: 18, 2: 22, 3: 16, 4: 16, 5: 12, 6: 8, 7: 4, 8: 2, 10: 2}  # number of digits: sampling weight
WORD_SHARE = 0.11  # share of handwritten texts that are words
PRINTED_WORD_SHARE = 0.22  # the same for printed texts
MIXED_SHARE = 0.04  # share of numbers that have letters or symbols inserted
# Every word has one of these: O, l, S and the like cannot be told from digits, except within a word.
UNLIKE_DIGITS = "AaCcDdEeFfHhKkMmNnPpRrTtUuVvWwXxYy%#$&+*?@():°"
TRAILING_MARKS = [".", ".", ".", ",", "-", ".-", "=", "=", "_"]  # "=" and "_" are a double and a long dash


def synthetic_text(sampler: Sampler, is_printed: bool = False) -> str:
    """Return a random number, word, or number with letters in it."""
    if sampler.chance(PRINTED_WORD_SHARE if is_printed else WORD_SHARE):
        letters = sampler.choices(string.ascii_lowercase, k=sampler.choice([0, 0, 1, 1, 2, 3, 4, 6]))
        letters.insert(sampler.randint(0, len(letters)), sampler.choice(UNLIKE_DIGITS))
        word = "".join(letters)
        word = sampler.choice([word, word.upper(), word.capitalize()])
        return word + sampler.choice(["", "", "", "."]) if len(word) > 1 else letters[0]
    text = _number(sampler)
    if sampler.chance(MIXED_SHARE):
        place = sampler.choice([0, len(text), sampler.randint(0, len(text))])
        return text[:place] + "".join(sampler.choices(UNLIKE_DIGITS, k=sampler.choice([1, 1, 2]))) + text[place:]
    return text + sampler.choice(TRAILING_MARKS) if sampler.chance(0.2) else text


def _number(sampler: Sampler) -> str:
    """Return a random number, perhaps with a sign, thousands separators, decimals or the separators of a date."""
    (length,) = sampler.choices(list(LENGTHS), list(LENGTHS.values()))
    digits = sampler.choices(string.digits, k=length)
    for place in range(1, length):
        if sampler.chance(0.07):  # doubled digits are the hardest to count
            digits[place] = digits[place - 1]
    if length > 2 and sampler.chance(0.2):
        zeros = sampler.randint(2, min(length - 1, 5))
        digits[-zeros:] = "0" * zeros
    if length > 3 and sampler.chance(0.3):
        separator = sampler.choice("...,, ")
        for place in range(length - 3, 0, -3):
            digits.insert(place, separator)
    elif length > 1 and sampler.chance(0.35):
        place = sampler.randint(1, length - 1)
        separator = sampler.choice("....,,,/")
        digits.insert(place, separator)
        if "".join(digits[-3:]).isdecimal() and sampler.chance(0.3):
            digits.insert(-2, sampler.choice([separator, separator, "-"]))
    elif length > 1 and sampler.chance(0.04):
        digits.insert(sampler.randint(1, length - 1), "-")
    return sampler.choices(["", "-", "."], [87, 12, 1])[0] + "".join(digits)

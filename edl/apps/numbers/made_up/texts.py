"""What is written. Any character but a digit or a mark stands for a stranger."""

import string

from edl.apps.numbers.made_up.dice import Dice

LENGTHS = {1: 18, 2: 22, 3: 16, 4: 16, 5: 12, 6: 8, 7: 4, 8: 2, 10: 2}  # in digits, each with its weight
WORD_SHARE, PRINTED_WORD_SHARE, MIXED_SHARE = 0.11, 0.22, 0.04  # of the texts: all letters, and a number with some
# Alone or among digits, O, l, S and the like cannot be told from digits. In a word they can.
UNLIKE_DIGITS = "AaCcDdEeFfHhKkMmNnPpRrTtUuVvWwXxYy%#$&+*?@():°"
CLOSINGS = [".", ".", ".", ",", "-", ".-", "=", "=", "_"]  # "=" and "_" are a double and a long dash


def made_up_text(dice: Dice, is_printed: bool = False) -> str:
    if dice.chance(PRINTED_WORD_SHARE if is_printed else WORD_SHARE):
        letters = dice.choices(string.ascii_lowercase, k=dice.choice([0, 0, 1, 1, 2, 3, 4, 6]))
        letters.insert(dice.randint(0, len(letters)), dice.choice(UNLIKE_DIGITS))
        word = "".join(letters)
        word = dice.choice([word, word.upper(), word.capitalize()])
        return word + dice.choice(["", "", "", "."]) if len(word) > 1 else letters[0]
    text = _number(dice)
    if dice.chance(MIXED_SHARE):
        place = dice.choice([0, len(text), dice.randint(0, len(text))])
        return text[:place] + "".join(dice.choices(UNLIKE_DIGITS, k=dice.choice([1, 1, 2]))) + text[place:]
    return text + dice.choice(CLOSINGS) if dice.chance(0.2) else text


def _number(dice: Dice) -> str:
    (length,) = dice.choices(list(LENGTHS), list(LENGTHS.values()))
    digits = dice.choices(string.digits, k=length)
    for place in range(1, length):
        if dice.chance(0.07):  # doubled digits are the hardest to count
            digits[place] = digits[place - 1]
    if length > 2 and dice.chance(0.2):
        zeros = dice.randint(2, min(length - 1, 5))
        digits[-zeros:] = "0" * zeros
    if length > 3 and dice.chance(0.3):
        separator = dice.choice("...,, ")
        for place in range(length - 3, 0, -3):
            digits.insert(place, separator)
    elif length > 1 and dice.chance(0.35):
        digits.insert(dice.randint(1, length - 1), separator := dice.choice("....,,,/"))
        if "".join(digits[-3:]).isdecimal() and dice.chance(0.3):
            digits.insert(-2, dice.choice([separator, separator, "-"]))
    elif length > 1 and dice.chance(0.04):
        digits.insert(dice.randint(1, length - 1), "-")
    return dice.choices(["", "-", "."], [87, 12, 1])[0] + "".join(digits)

"""Printed pages with a table of numbers."""

from PIL import Image, ImageDraw

TEXTS = [
    ["Name", "Week", "Mark", "Amount"],
    ["Room 12", "007", "-4.5", "3,25"],
    ["", "", "", ""],
    ["Bench", "68", "", "1250"],
    ["", "392", "24.50", ""],
    ["Yard", "85", "73", "960"],
    ["Depth", "46", "5/8", "207"],
]


PITCH, WIDTH, CORNER = 64, 190, (60, 150)


def page_of(texts, rules="both", title="Marks for March 2024"):
    """Each cell is a text, or an image that is dark on white."""
    right, bottom = CORNER[0] + WIDTH * len(texts[0]), CORNER[1] + PITCH * len(texts)
    page = Image.new("L", (right + 60, bottom + 70), 255)
    pen = ImageDraw.Draw(page)
    pen.text((70, 60), title, 20, font_size=40)
    for row, cells in enumerate(texts):
        for column, cell in enumerate(cells):
            left, top = CORNER[0] + WIDTH * column + 18, CORNER[1] + PITCH * row + 12
            if isinstance(cell, str):
                pen.text((left + 5 * (row % 3), top), cell, 20, font_size=32)
            else:
                page.paste(cell.resize((cell.width * 90 // 200, cell.height * 90 // 200)), (left - 10, top - 8))
    for top in range(CORNER[1], bottom + 1, PITCH) if rules in ("both", "level") else []:
        pen.line([(CORNER[0], top), (right, top)], 70, 2)
    for left in range(CORNER[0], right + 1, WIDTH) if rules in ("both", "upright") else []:
        pen.line([(left, CORNER[1]), (left, bottom)], 70, 2)
    return page


def expected_of(texts):
    """Words are unknown."""
    cells = {(row, column): text for row, cells in enumerate(texts) for column, text in enumerate(cells) if text}
    return {place: "?" if text[0].isalpha() else text for place, text in cells.items()}

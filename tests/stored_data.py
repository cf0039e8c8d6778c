"""The data that the runs in tests/stored/version_3 were made from. It is rebuilt, as MNIST is not committed."""

import datetime

import numpy as np
import openpyxl
from PIL import Image


def write_npz_with_validation(mnist, path):
    images, labels = mnist.test.images.numpy(), mnist.test.labels.numpy()
    np.savez(path, x_train=images[:240], y_train=labels[:240], x_val=images[240:300], y_val=labels[240:300])


def write_formatted_workbook(mnist, folder):
    """Digits 0, 1 and 2, whose labels show as 12.34.56, 3/4 and 12.0. Version 3 read each of them otherwise."""
    cells = {0: (123456, r"00\.00\.00"), 1: (datetime.datetime(2024, 3, 4), "m/d"), 2: (12, "0.0")}
    folder.mkdir()
    book = openpyxl.Workbook()
    book.active.append(["file", "label"])
    for index in np.flatnonzero(mnist.test.labels.numpy() < 3)[:90]:
        Image.fromarray(mnist.test.images[index].numpy()).save(folder / f"{index}.png")
        value, number_format = cells[int(mnist.test.labels[index])]
        book.active.append([f"{index}.png", value])
        book.active.cell(book.active.max_row, 2).number_format = number_format
    book.save(folder / "labels.xlsx")


def number_image(mnist, index):
    """Three digits side by side, dark on white, and their text."""
    rows = slice(3 * index, 3 * index + 3)
    image = Image.fromarray(255 - np.hstack(list(mnist.test.images[rows].numpy()))).resize((168, 56))
    return image, "".join(map(str, mnist.test.labels[rows].tolist()))


def write_numbers(mnist, folder, count):
    """A folder per number. One label has a space in it, which version 3 dropped."""
    for index in range(count):
        image, text = number_image(mnist, index)
        label = text if index else f"{text[0]} {text[1:]}"
        (folder / label).mkdir(parents=True, exist_ok=True)
        image.save(folder / label / f"{index}.png")

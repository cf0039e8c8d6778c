"""Every file and page is read whole, or named with the true cause while the rest goes on."""

import io
import json
import os
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

import edl
from edl.data.formats.sources import ImageLoader
from tests.helpers import python

PAGE = "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 120]/Resources<</Font<</F 3 0 R>>{resources}>>{more}>>"
FONT = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"


def stream(content, more=""):
    content = content if isinstance(content, bytes) else content.encode()
    return f"<<{more}/Length {len(content)}>>stream\n".encode() + content + b"\nendstream"


def pdf(pages, objects, catalog="", trailer=""):
    """Objects 1 to 3 are the catalog, the page tree and a font. `pages` are the numbers of some of the rest."""
    tree = f"<</Type/Pages/Kids[{' '.join(f'{page} 0 R' for page in pages)}]/Count {len(pages)}>>"
    content, places = b"%PDF-1.7\n", []
    for number, body in enumerate([f"<</Type/Catalog/Pages 2 0 R{catalog}>>", tree, FONT, *objects], 1):
        places.append(len(content))
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body if isinstance(body, bytes) else body.encode())
    table = f"xref\n0 {len(places) + 1}\n0000000000 65535 f \n" + "".join(f"{at:010} 00000 n \n" for at in places)
    ending = f"trailer<</Size {len(places) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(content)}\n%%EOF"
    return content + (table + ending).encode()


def text_page(number, text):
    """The page, which gets that number, and its content."""
    return [
        PAGE.format(resources="", more=f"/Contents {number + 1} 0 R"),
        stream(f"BT /F 20 Tf 40 50 Td ({text}) Tj ET"),
    ]


def scan_page(number, data, encoding):
    image = f"/Subtype/Image/Width 300/Height 120/ColorSpace/DeviceGray/BitsPerComponent 8/Filter/{encoding}"
    page = PAGE.format(resources=f"/XObject<</I {number + 2} 0 R>>", more=f"/Contents {number + 1} 0 R")
    return [page, stream("300 0 0 120 0 0 cm /I Do"), stream(data, image)]


def text_pdf(text):
    return pdf([4], text_page(4, text))


@pytest.mark.parametrize("fault", ["pixels", "header", "cut"])
def test_a_damaged_page_of_a_tiff_is_named_and_the_rest_are_read(tmp_path, fault):
    pages = [Image.new("L", (40, 30), 50 * level) for level in range(1, 6)]
    path = tmp_path / "a.tif"
    pages[0].save(path, save_all=True, append_images=pages[1:], compression="tiff_adobe_deflate")
    content = bytearray(path.read_bytes())
    with Image.open(path) as third:
        third.seek(2)
        strip, header = third.tag_v2[273][0], third.tag_v2.offset
    if fault == "pixels":
        content[strip : strip + 12] = bytes(12)
    elif fault == "header":
        content[header + 2 : header + 4] = struct.pack("<H", 65000)  # in place of the width's tag
    else:
        del content[header:]
    path.write_bytes(content)
    errors = []
    levels = [int(block.images[0, 0, 0]) for block in ImageLoader(errors.append).read(path)]
    assert levels == ([50, 100] if fault == "cut" else [50, 100, 200, 250])
    assert len(errors) == 1 and "a.tif, page 3" in str(errors[0])
    assert ("later pages are lost" in str(errors[0])) == (fault == "cut")


def test_a_damaged_archive_or_a_closed_folder_takes_nothing_else_with_it(tmp_path, monkeypatch):
    Image.new("L", (9, 9)).save(image := io.BytesIO(), "PNG")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("x.png", image.getvalue())
    (tmp_path / "a.zip").write_bytes((tmp_path / "b.zip").read_bytes()[:60])
    (tmp_path / "closed").mkdir()
    scandir = os.scandir

    def refusing(path):  # root may open any folder
        if os.fspath(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    errors = []
    assert len(list(ImageLoader(errors.append).read(tmp_path))) == 1
    assert "closed: Permission denied" in str(errors[0]) and "a.zip: it is damaged" in str(errors[1])


def test_a_mistyped_name_is_refused_before_any_answer_with_the_names(cli, mnist, tmp_path):
    images = mnist.test.images[:4].numpy()
    np.savez(tmp_path / "z.npz", x_train=images, y_train=range(4), x_test=images[:2])
    Image.fromarray(images[0]).save(tmp_path / "a.png")
    outcome = cli("predict", "digits", f"{tmp_path / 'z.npz'}::x_tset", "--format=json")
    assert outcome.status == 2 and json.loads(outcome.out) == [] and "x_train, y_train, x_test" in outcome.err
    assert len(edl.load("digits").predict(f"{tmp_path / 'z.npz'}::x_test")) == 2
    assert len(edl.load("digits").predict(f"{tmp_path / 'z.npz'}::x_train::y_train")) == 4
    with pytest.raises(edl.UserError, match="Leave the name out"):
        edl.load("digits").predict(f"{tmp_path / 'a.png'}::typo")


THREADS = """
import sys, warnings
from concurrent.futures import ThreadPoolExecutor
from edl.data.formats.sources import ImageLoader
def read(number):
    return [block.images.tobytes() for block in ImageLoader().read(sys.argv[1 + number % 2])]
expected, filters = [read(0), read(1)], list(warnings.filters)
with ThreadPoolExecutor(8) as threads:
    assert list(threads.map(read, range(160))) == expected * 80
assert warnings.filters == filters
"""


def test_pdfs_are_read_from_eight_threads(tmp_path):
    """In a process of its own, as the fault was a crash."""
    objects = [part for page in range(4) for part in text_page(4 + 2 * page, str(page) * 9)]
    (tmp_path / "a.pdf").write_bytes(pdf([4, 6, 8, 10], objects))
    Image.linear_gradient("L").save(tmp_path / "b.png")
    outcome = python("-c", THREADS, tmp_path / "a.pdf", tmp_path / "b.png")
    assert outcome.status == 0, outcome.err

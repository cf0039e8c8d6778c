"""Every file and page is read whole, or named with the true cause while the rest goes on."""

import io
import json
import os
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

import edl
from edl.data.formats.sources import ImageLoader
from tests.helpers import python
from tests.test_tables import expected_of, page_of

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


def read(cli, *arguments):
    outcome = cli("read", "numbers", *arguments, "--format=json")
    return outcome, [row["text"] for row in json.loads(outcome.out)]


@pytest.mark.parametrize("has_appearance", [True, False])
def test_what_was_typed_into_a_form_is_read(cli, tmp_path, has_appearance):
    look = stream("BT /F 20 Tf 4 8 Td (-472) Tj ET", "/Subtype/Form/BBox[0 0 100 30]/Resources<</Font<</F 3 0 R>>>>")
    field = "<</Type/Annot/Subtype/Widget/FT/Tx/F 4/P 4 0 R/T(a)/V(-472)/DA(/F 20 Tf 0 g)/Rect[40 40 140 70]"
    field += "/AP<</N 6 0 R>>>>" if has_appearance else ">>"
    form = f"/AcroForm<</Fields[5 0 R]/DR<</Font<</F 3 0 R>>>>/NeedAppearances {str(not has_appearance).lower()}>>"
    objects = [PAGE.format(resources="", more="/Annots[5 0 R]"), field, look]
    (tmp_path / "form.pdf").write_bytes(pdf([4], objects, form))
    assert read(cli, tmp_path / "form.pdf")[1] == ["-472"]


def test_a_folder_gives_every_pdf_and_names_each_file_that_gave_nothing(cli, tmp_path):
    (tmp_path / "a.pdf").write_bytes(text_pdf("638"))
    (tmp_path / "b").write_bytes(text_pdf("275"))
    secret = f"<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>"
    (tmp_path / "locked.pdf").write_bytes(pdf([4], [*text_page(4, "1"), secret], trailer="/Encrypt 6 0 R/ID[<00><00>]"))
    (tmp_path / "header.csv").write_text("label," + ",".join(f"pixel{index}" for index in range(784)) + "\n")
    for name in ("first.docx", "second.docx"):
        (tmp_path / name).write_text("words")
    outcome, texts = read(cli, tmp_path)
    assert texts == ["638", "275"] and outcome.status == 2
    assert "locked.pdf: it is protected by a password" in outcome.err and "damaged" not in outcome.err
    assert f"1 with a header and no rows ({tmp_path / 'header.csv'})" in outcome.err
    assert "first.docx" in outcome.err and "second.docx" in outcome.err
    assert "a header and no rows" in cli("read", "numbers", tmp_path / "header.csv").err


@pytest.mark.parametrize("fault", ["page", "jpeg", "flate"])
def test_a_damaged_page_of_a_pdf_is_named_and_the_rest_are_read(cli, tmp_path, fault):
    grain = np.random.default_rng(0).integers(200, 256, (120, 300), np.uint8)
    Image.fromarray(grain).save(jpeg := io.BytesIO(), "JPEG")
    middle = {
        "page": ["(no page)"],
        "jpeg": scan_page(8, jpeg.getvalue()[:3000], "DCTDecode"),
        "flate": scan_page(8, zlib.compress(grain.tobytes())[:15000], "FlateDecode"),
    }[fault]
    (tmp_path / "a.pdf").write_bytes(pdf([4, 8, 6], [*text_page(4, "638"), *text_page(6, "275"), *middle]))
    outcome, texts = read(cli, tmp_path / "a.pdf")
    assert texts == ["638", "275"] and outcome.status == 2 and "a.pdf, page 2: it is damaged" in outcome.err

    (tmp_path / "whole.pdf").write_bytes(pdf([4], scan_page(4, zlib.compress(grain.tobytes()), "FlateDecode")))
    assert len(list(ImageLoader().read(tmp_path / "whole.pdf"))) == 1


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


@pytest.mark.parametrize("name", ["fax.tif", "fax.png"])
def test_the_pixels_of_a_fax_are_made_square(cli, tmp_path, name):
    texts = [["25", "380", "46"], ["527", "64", "79"], ["80", "93", "270"]]
    page = page_of(texts)
    fax = page.resize((page.width, round(page.height * 98 / 204)), Image.Resampling.BOX)
    fax.save(tmp_path / name, dpi=(204, 98))
    (block,) = ImageLoader(decoding=edl.load("numbers")._model.form.decoding()).read(tmp_path / name)
    assert block.images.shape[1:] == pytest.approx(page.size[::-1], abs=1)
    cells = json.loads(cli("read", "numbers", tmp_path / name, "--table", "--format=json").out)
    assert {(cell["row"], cell["column"]): cell["text"] for cell in cells} == expected_of(texts)


def test_a_mistyped_name_is_refused_before_any_answer_with_the_names(cli, mnist, tmp_path):
    images = mnist.test.images[:4].numpy()
    np.savez(tmp_path / "z.npz", x_train=images, y_train=range(4), x_test=images[:2])
    Image.fromarray(images[0]).save(tmp_path / "a.png")
    for command in (["predict", "digits"], ["read", "numbers"]):
        outcome = cli(*command, f"{tmp_path / 'z.npz'}::x_tset", "--format=json")
        assert outcome.status == 2 and json.loads(outcome.out) == [] and "x_train, y_train, x_test" in outcome.err
    assert len(edl.load("digits").predict(f"{tmp_path / 'z.npz'}::x_test")) == 2
    assert len(edl.load("digits").predict(f"{tmp_path / 'z.npz'}::x_train::y_train")) == 4
    with pytest.raises(edl.UserError, match="Leave the name out"):
        edl.load("digits").predict(f"{tmp_path / 'a.png'}::typo")


THREADS = """
import sys, warnings
from concurrent.futures import ThreadPoolExecutor
from edl.data.formats.sources import Reader
def read(number):
    return [block.images.tobytes() for block in Reader().read(sys.argv[1 + number % 2])]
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

"""PDFs and faxes, checked by reading the numbers on their pages."""

import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image

import edl
from edl.data.formats.sources import ImageLoader
from tests.data.test_pages import PAGE, pdf, scan_page, stream, text_page, text_pdf
from tests.table_pages import expected_of, page_of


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


@pytest.mark.parametrize("name", ["fax.tif", "fax.png"])
def test_the_pixels_of_a_fax_are_made_square(cli, tmp_path, name):
    texts = [["25", "380", "46"], ["527", "64", "79"], ["80", "93", "270"]]
    page = page_of(texts)
    fax = page.resize((page.width, round(page.height * 98 / 204)), Image.Resampling.BOX)
    fax.save(tmp_path / name, dpi=(204, 98))
    (block,) = ImageLoader(decoding=edl.load("numbers").decoding()).read(tmp_path / name)
    assert block.images.shape[1:] == pytest.approx(page.size[::-1], abs=1)
    cells = json.loads(cli("read", "numbers", tmp_path / name, "--table", "--format=json").out)
    assert {(cell["row"], cell["column"]): cell["text"] for cell in cells} == expected_of(texts)


def test_read_refuses_a_mistyped_name_before_any_answer(cli, mnist, tmp_path):
    np.savez(tmp_path / "z.npz", x_train=mnist.test.images[:4], x_test=mnist.test.images[:2])
    outcome, texts = read(cli, f"{tmp_path / 'z.npz'}::x_tset")
    assert outcome.status == 2 and texts == [] and "x_train, x_test" in outcome.err

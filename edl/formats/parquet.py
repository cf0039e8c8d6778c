"""Parquet, as Hugging Face and pandas write it: a column of picture files or of arrays, or a column for each pixel."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import IO, Any

import numpy as np

from edl.errors import UserError, imported
from edl.formats.blocks import Block, numbered
from edl.formats.columns import label_column
from edl.formats.numpy_files import IMAGE_WORDS
from edl.formats.pictures import Depth, open_pages, picture_block
from edl.formats.streams import check_bytes, square_shape

BATCH_ROWS = 256
UNLABELLED = -1  # Hugging Face's number for no class


def holds_images(file: IO[bytes]) -> bool:
    with _opened(file) as table:
        return bool(_image_columns(table.schema_arrow))


def parquet_records(file: IO[bytes]) -> list[dict[str, Any]]:
    with _opened(file) as table:
        return list(table.read().to_pylist())


def parquet_blocks(file: IO[bytes], origin: str, depth: Depth) -> Iterator[Block]:
    with _opened(file) as table:
        schema = table.schema_arrow
        columns = _image_columns(schema)
        if not columns:
            raise UserError("it has no column of images. Give one of picture files' bytes, or of arrays")
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        plain = [field.name for field in schema if field.name not in columns and not field.type.num_fields]
        declared = [name for name in plain if "names" in features.get(name, {})]
        label = doubt = None
        candidates = table.read(declared or plain).to_pydict()
        try:
            label = label_column(candidates)
        except UserError as error:  # which matters only to those who want the labels
            doubt = str(error)
        classes = tuple(map(str, features.get(label, {}).get("names", ())))
        names = {UNLABELLED: "", **dict(enumerate(classes))} if classes else {}
        labels = ("" if value is None else names.get(value, str(value)) for value in candidates.get(label, []))

        batches = table.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
        if _holds_files(schema.field(columns[0])):
            blocks = _pictures(batches, origin, depth)
        elif len(columns) == 1:
            blocks = numbered(origin, ((np.array(batch[0].to_pylist()), None) for batch in batches))
        else:
            blocks = numbered(origin, ((np.stack(batch.columns, 1), None) for batch in batches))
        for block in blocks:
            yield replace(block, labels=list(islice(labels, len(block.images))) or None, classes=classes, doubt=doubt)


def _pictures(batches: Iterator[Any], origin: str, depth: Depth) -> Iterator[Block]:
    cells = (cell for batch in batches for cell in batch[0].to_pylist())
    for row, cell in enumerate(cells):
        name = f"{origin}[{row}]"
        content = cell["bytes"] if isinstance(cell, dict) else cell
        if not content:
            raise UserError(
                f"{name} has no picture in it, only a path or nothing. Save the set with its images embedded"
            )
        _, picture = next(open_pages(io.BytesIO(content), depth))
        yield picture_block(name, picture)


def _image_columns(schema: Any) -> list[str]:
    """The one column of whole images, or else a column for each pixel."""
    files = [field.name for field in schema if _holds_files(field)]
    arrays = [field.name for field in schema if "list" in str(field.type) and field.name.lower() in IMAGE_WORDS]
    whole = files or arrays
    if "image" in whole:
        return ["image"]
    if len(whole) > 1:
        raise UserError(f"its images could be {' or '.join(whole)}. Name the right column 'image'")
    pixels = [name for name in schema.names if name[-1:].isdecimal()]
    return pixels if not whole and square_shape(len(pixels)) else whole


def _holds_files(field: Any) -> bool:
    return "binary" in str(field.type) and "list" not in str(field.type)


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    arrow = imported("pyarrow", "Parquet", "formats")
    parquet = imported("pyarrow.parquet", "Parquet", "formats")
    try:
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        size = 0
        for group in map(table.metadata.row_group, range(table.num_row_groups)):
            values = sum(group.column(index).num_values for index in range(group.num_columns))
            size += max(group.total_byte_size, values)  # repeated values are stored in less than a byte each
        check_bytes(size)
        yield table
    except UserError:
        raise
    except (arrow.ArrowException, ValueError, LookupError, TypeError, AttributeError) as error:
        raise OSError(str(error).partition("\n")[0]) from None

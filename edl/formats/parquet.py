"""Parquet, as Hugging Face and pandas write it: a column of picture files or of arrays, or a column for each pixel."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np

from edl.errors import UserError, imported
from edl.formats.blocks import Block, Rows, numbered
from edl.formats.columns import label_column
from edl.formats.numpy_files import IMAGE_WORDS
from edl.formats.pictures import Depth, open_pages, picture_block
from edl.formats.streams import MAX_UNPACKED_BYTES, square_shape

BATCH_ROWS = 256


def holds_images(file: IO[bytes]) -> bool:
    with _opened(file) as table:
        return bool(_image_columns(table.schema_arrow))


def parquet_records(file: IO[bytes]) -> list[dict[str, Any]]:
    with _opened(file) as table:
        return list(table.read().to_pylist())


def parquet_blocks(file: IO[bytes], origin: str, depth: Depth) -> Iterator[Block]:
    with _opened(file) as table:
        schema = table.schema_arrow
        if not (columns := _image_columns(schema)):
            raise UserError("it has no column of images. Give one of picture files' bytes, or of arrays")
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        plain = [field.name for field in schema if field.name not in columns and not field.type.num_fields]
        declared = [name for name in plain if "names" in features.get(name, {})]
        label, doubt = None, None
        try:
            label = label_column(table.read(declared or plain).to_pydict())
        except UserError as error:  # which matters only to those who want the labels
            doubt = str(error)
        classes = tuple(map(str, features.get(label, {}).get("names", ())))

        def labels_of(batch: Any) -> list[str] | None:
            # Hugging Face marks an image without a label as -1.
            names: dict[Any, str] = {None: ""} | ({-1: ""} | dict(enumerate(classes)) if classes else {})
            return [names.get(value, str(value)) for value in batch[label].to_pylist()] if label else None

        batches = table.iter_batches(BATCH_ROWS, columns=[*columns, *([label] if label else [])], use_threads=False)
        blocks: Iterator[Block]
        if _holds_files(schema.field(columns[0])):
            cells = _with_labels(batches, columns[0], labels_of)
            blocks = (_picture(f"{origin}[{row}]", *cell, depth) for row, cell in enumerate(cells))
        else:
            blocks = numbered(origin, (_arrays(batch, columns, labels_of(batch)) for batch in batches))
        for block in blocks:
            yield replace(block, classes=classes, doubt=doubt)


def _with_labels(batches: Iterator[Any], column: str, labels_of: Any) -> Iterator[tuple[Any, list[str] | None]]:
    for batch in batches:
        labels = labels_of(batch)
        for row, cell in enumerate(batch[column].to_pylist()):
            yield cell, labels and [labels[row]]


def _picture(name: str, cell: Any, labels: list[str] | None, depth: Depth) -> Block:
    content = cell["bytes"] if isinstance(cell, dict) else cell
    if not content:
        raise UserError(f"{name} has no picture in it, only a path or nothing. Save the set with its images embedded")
    _, picture = next(open_pages(io.BytesIO(content), depth))
    return replace(picture_block(name, picture), labels=labels)


def _arrays(batch: Any, columns: list[str], labels: list[str] | None) -> Rows:
    if len(columns) == 1:
        return np.array(batch[columns[0]].to_pylist()), labels
    return np.stack([batch[name].to_numpy(zero_copy_only=False) for name in columns], 1), labels


def _image_columns(schema: Any) -> list[str]:
    whole = [field.name for field in schema if _holds_files(field)] or [
        field.name for field in schema if "list" in str(field.type) and field.name.lower() in IMAGE_WORDS
    ]
    if len(whole) > 1 and "image" not in whole:
        raise UserError(f"its images could be {' or '.join(whole)}. Name the right column 'image'")
    pixels = [name for name in schema.names if name[-1:].isdecimal()]
    return ["image"] if "image" in whole else whole or (pixels if square_shape(len(pixels)) else [])


def _holds_files(field: Any) -> bool:
    return "binary" in str(field.type) and "list" not in str(field.type)


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    arrow, parquet = (imported(name, "Parquet", "formats") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        values = sum(
            max(group.total_byte_size, sum(group.column(index).num_values for index in range(group.num_columns)))
            for group in groups
        )
        if values > MAX_UNPACKED_BYTES:
            raise UserError(f"it would unpack to over {MAX_UNPACKED_BYTES >> 30} GiB, the limit for one file. Split it")
        yield table
    except UserError:
        raise
    except (arrow.ArrowException, ValueError, LookupError, TypeError, AttributeError) as error:
        raise OSError(str(error).partition("\n")[0]) from None

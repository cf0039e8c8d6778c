"""Read Parquet, as Hugging Face and pandas write it: a column of image files or of arrays, or a column per pixel."""

import json
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from edl.data.formats.entries import library_errors
from edl.data.formats.label_columns import as_cell
from edl.data.formats.naming import IMAGE_WORDS, is_label_header
from edl.data.formats.pixels import square_shape
from edl.data.formats.selector import Selector
from edl.data.formats.streams import Array, check_bytes
from edl.errors import UserError, import_optional

BATCH_ROWS = 256
UNLABELLED = -1  # Hugging Face's class number for an unlabelled row


def image_columns(file: IO[bytes]) -> tuple[list[str], bool]:
    """Return the columns of whole images, or else those of pixels, and whether they hold encoded image files."""
    with library_errors():
        schema = _opened(file).schema_arrow
    files = [field.name for field in schema if "binary" in str(field.type) and "list" not in str(field.type)]
    arrays = [field.name for field in schema if "list" in str(field.type) and field.name.lower() in IMAGE_WORDS]
    pixels = [name for name in schema.names if name[-1:].isdecimal()]
    if not square_shape(len(pixels)):
        pixels = []
    return files or arrays or pixels, bool(files)


def parquet_images(file: IO[bytes], choices: Selector) -> Iterator[bytes | Array]:
    """Yield the bytes of each image file, or else batches of arrays."""
    columns, are_files = image_columns(file)
    if not columns:
        raise UserError("it has no column of images. Give one of image files' bytes, or of arrays")
    if are_files or not square_shape(len(columns)):
        named = choices.named(columns) or [name for name in columns if name == "image"]
        columns = [choices.one_of("its images", named or columns)]
    with library_errors():
        for batch in _opened(file).iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
            if are_files:
                for cell in batch[0].to_pylist():
                    yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
            elif len(columns) == 1:
                yield np.array(batch[0].to_pylist())
            else:
                yield np.stack(batch.columns, 1)


def parquet_columns(file: IO[bytes]) -> tuple[dict[str, list[str]], dict[str, tuple[str, ...]]]:
    """Return the non-image columns as text, and the class names that Hugging Face's metadata declares for any."""
    images, _ = image_columns(file)
    columns = {}
    declared = {}
    with library_errors():
        table = _opened(file)
        schema = table.schema_arrow
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        plain = [field.name for field in schema if not field.type.num_fields or is_label_header(field.name)]
        for name, values in table.read([name for name in plain if name not in images]).to_pydict().items():
            columns[name] = list(map(as_cell, values))
            feature = features.get(name, {})
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if "names" in feature:
                declared[name] = tuple(map(str, feature["names"]))
                names = {str(number): each for number, each in [(UNLABELLED, ""), *enumerate(declared[name])]}
                columns[name] = [names.get(cell, cell) for cell in columns[name]]
    return columns, declared


def _opened(file: IO[bytes]) -> Any:
    """Open a Parquet file, refusing one that would unpack to more than the size limit."""
    table = import_optional("pyarrow.parquet", "Parquet", "formats").ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False
    )
    size = 0
    for group in map(table.metadata.row_group, range(table.num_row_groups)):
        values = sum(group.column(index).num_values for index in range(group.num_columns))
        size += max(group.total_byte_size, values)  # repeated values are stored in less than a byte each
    check_bytes(size)
    return table

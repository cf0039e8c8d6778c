"""Disk caches for a frozen backbone: each image's features, keyed by its content, and a few facts about the model."""

import hashlib
import json
import random
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edl.console import progress, warn
from edl.data.spool import Spooled
from edl.files import cache_folder, make_folder, write_atomically

BATCH_SIZE = 8


def cached_json(key: object, compute: Callable[[], Any]) -> Any:
    """Return `compute()`, cached as JSON under `key`.

    Computing a fact about a backbone needs a library whose import takes longer than a whole run on cached features.
    """
    path = make_folder(cache_folder() / "backbones") / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    text = json.dumps(compute())
    write_atomically(path, text)
    return json.loads(text)


def cached_features(images: Spooled, key: str, width: int, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the features [N, width], computing only those that the cache lacks.

    `key` must identify everything that the features depend on, other than the pixels.
    """
    path = make_folder(cache_folder() / "features") / f"{key}.sqlite"
    try:
        return _read_or_compute(path, images, width, compute)
    except sqlite3.Error as error:
        warn(f"The cache {path} cannot be used ({error}), so its features are computed anew.")
        with suppress(OSError):
            path.unlink()
        return _read_or_compute(":memory:", images, width, compute)


def _read_or_compute(database: Path | str, images: Spooled, width: int, compute: Callable[[Tensor], Tensor]) -> Tensor:
    features = torch.empty(len(images), width)
    starts = list(range(0, len(images), BATCH_SIZE))
    random.Random().shuffle(starts)  # so that the parallel runs of a sweep compute different batches
    with (
        closing(sqlite3.connect(database, timeout=60)) as cache,
        progress("Computing features", len(images)) as advance,
    ):
        cache.execute("CREATE TABLE IF NOT EXISTS features (picture BLOB PRIMARY KEY, numbers BLOB, checksum INTEGER)")
        for start in starts:
            rows = range(start, min(start + BATCH_SIZE, len(images)))
            missing = []
            for row in rows:
                digest = images.slots[row].digest
                found = cache.execute("SELECT numbers, checksum FROM features WHERE picture = ?", [digest]).fetchone()
                if found and zlib.crc32(digest + found[0]) == found[1]:
                    features.numpy()[row] = np.frombuffer(found[0], np.float32)
                else:
                    missing.append(row)
            if missing:
                features[missing] = compute(images[missing].loaded())
                computed = {images.slots[row].digest: features[row].numpy().tobytes() for row in missing}
                with cache:
                    entries = [(digest, numbers, zlib.crc32(digest + numbers)) for digest, numbers in computed.items()]
                    cache.executemany("REPLACE INTO features VALUES (?, ?, ?)", entries)
            advance(len(rows), "")
    return features

"""A frozen backbone's features, computed once for each image and kept by its content; and a few facts about it."""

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


def remembered(key: object, find: Callable[[], Any]) -> Any:
    """As JSON. Finding such a fact needs a library whose import takes longer than a run on cached features."""
    path = make_folder(cache_folder() / "backbones") / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    write_atomically(path, text := json.dumps(find()))
    return json.loads(text)


def cached_features(images: Spooled, key: str, width: int, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """`key` stands for all that the features depend on but the pixels."""
    path = make_folder(cache_folder() / "features") / f"{key}.sqlite"
    try:
        return _through(path, images, width, compute)
    except sqlite3.Error as error:
        warn(f"The cache {path} cannot be used ({error}), so its features are computed anew.")
        with suppress(OSError):
            path.unlink()
        return _through(":memory:", images, width, compute)


def _through(place: Path | str, images: Spooled, width: int, compute: Callable[[Tensor], Tensor]) -> Tensor:
    features = torch.empty(len(images), width)
    starts = list(range(0, len(images), BATCH_SIZE))
    random.Random().shuffle(starts)  # so that the runs of a sweep share the work
    with closing(sqlite3.connect(place, timeout=60)) as cache, progress("Computing features", len(images)) as advance:
        cache.execute("CREATE TABLE IF NOT EXISTS features (picture BLOB PRIMARY KEY, numbers BLOB, checksum INTEGER)")
        for start in starts:
            rows = range(start, min(start + BATCH_SIZE, len(images)))
            missing = []
            for row in rows:
                query = "SELECT numbers, checksum FROM features WHERE picture = ?"
                found = cache.execute(query, [images.slots[row].digest]).fetchone()
                if found and zlib.crc32(images.slots[row].digest + found[0]) == found[1]:
                    features.numpy()[row] = np.frombuffer(found[0], np.float32)
                else:
                    missing.append(row)
            if missing:
                features[missing] = compute(images[missing].loaded())
                made = {images.slots[row].digest: features[row].numpy().tobytes() for row in missing}
                with cache:
                    entries = [(image, numbers, zlib.crc32(image + numbers)) for image, numbers in made.items()]
                    cache.executemany("REPLACE INTO features VALUES (?, ?, ?)", entries)
            advance(len(rows), "")
    return features

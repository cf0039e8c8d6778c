"""Reading CIFAR-10, CIFAR-100 and SVHN. Their addresses, checksums and layout on disk are torchvision's."""

import hashlib
import io
import os
import tarfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from edl.console import warn
from edl.data.catalogue import DIGITS, ColourSet
from edl.data.loading.fetch import ByteArray, data_root, first_good_download, from_mirror, own_mirrors
from edl.data.loading.package_index import ArraysOnly
from edl.errors import UserError
from edl.files import cache_folder, is_writable, make_folder, write_atomically


class Download(NamedTuple):
    """A published file, and the files that it provides."""

    url: str
    md5: str
    files: dict[str, str]  # the MD5 of each, by its path in the data folder; the download itself, if it is no archive

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def read_colour_split(named: ColourSet, split: str, data: Path | None) -> tuple[ByteArray, ByteArray, list[str]]:
    """Return a split's verified images [N, 32, 32, 3], its labels and the class names, downloading if necessary."""
    from torchvision import datasets

    published, root = getattr(datasets, named.folder), data_root(data)
    if named.folder == "SVHN":
        return _read_svhn(named, published, split, root)
    return _read_cifar(named, published, split, root)


def _read_svhn(named: ColourSet, published: Any, split: str, root: Path) -> tuple[ByteArray, ByteArray, list[str]]:
    from scipy.io import loadmat

    url, name, md5 = published.split_list[split]
    arrays = loadmat(io.BytesIO(_verified_file(named, name, Download(url, md5, {name: md5}), root)))
    labels = arrays["y"].ravel() % 10  # the digit 0 has the label 10
    return np.ascontiguousarray(np.moveaxis(arrays["X"], -1, 0)), labels.astype(np.uint8), list(DIGITS)


def _read_cifar(named: ColourSet, published: Any, split: str, root: Path) -> tuple[ByteArray, ByteArray, list[str]]:
    meta = published.meta
    listed = [*published.train_list, *published.test_list, (meta["filename"], meta["md5"])]
    archive = Download(
        published.url, published.tgz_md5, {f"{published.base_folder}/{name}": md5 for name, md5 in listed}
    )

    def unpickled(name: str) -> Any:
        content = _verified_file(named, f"{published.base_folder}/{name}", archive, root)
        return ArraysOnly(io.BytesIO(content), encoding="latin1").load()

    batches = [unpickled(name) for name, _ in (published.train_list if split == "train" else published.test_list)]
    planes = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([batch.get("labels") or batch["fine_labels"] for batch in batches])
    class_names = unpickled(meta["filename"])[meta["key"]]
    return np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), labels.astype(np.uint8), class_names


def _verified_file(named: ColourSet, name: str, download: Download, root: Path) -> bytes:
    """Return the content of one of a download's files, from this machine or else from a mirror."""
    folders = [root, root / named.folder, root / named.folder.lower(), cache_folder()]
    content = _local_copy(folders, name, download.files[name])
    if content:
        return content
    if os.path.isfile(root / name):  # noqa: PTH113 (Path.is_file raises in an unreadable folder)
        warn(f"{root / name} is damaged or is not {named.folder}'s; looking for a good copy.")

    def fetch(mirror: str) -> bytes:
        fetched = from_mirror(mirror, named.folder, download.name)
        if _md5(fetched) != download.md5:
            raise UserError("the download is damaged, as it does not match its checksum")
        return fetched

    target = make_folder(root if is_writable(root) else cache_folder())
    with FileLock(target / f".{named.folder}.lock"):
        content = _local_copy([target], name, download.files[name])  # another run may have fetched it meanwhile
        if content:
            return content
        mirrors = own_mirrors()
        if mirrors is None:
            mirrors = [download.url.rpartition("/")[0]]
        whole = _local_copy(folders, download.name, download.md5)
        whole = whole or first_good_download(mirrors, fetch, f"{download.name} of {named.folder}", root)
        files = _unpacked(whole, download)
        for each, content in files.items():
            make_folder((target / each).parent)
            write_atomically(target / each, content)
    return files[name]


def _local_copy(folders: list[Path], name: str, md5: str) -> bytes | None:
    """Return the content of the first file of this name that matches the checksum."""
    for folder in folders:
        try:
            content = (folder / name).read_bytes()
        except OSError:
            continue
        if _md5(content) == md5:
            return content
    return None


def _unpacked(content: bytes, download: Download) -> dict[str, bytes]:
    """Return the files in a download that has matched its checksum, by path."""
    if download.name in download.files:
        return {download.name: content}
    files = {}
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            file = archive.extractfile(member)
            if file and member.name in download.files:
                files[member.name] = file.read()
    return files


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()

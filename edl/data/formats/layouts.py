"""Which class and split each file belongs to, by the folders that it lies in or by a table beside it."""

import unicodedata
from dataclasses import dataclass, field, replace
from itertools import chain

from edl.data.formats.entries import FileEntry, SkippedFiles, first_few
from edl.data.formats.label_columns import Labelling
from edl.data.formats.label_tables import LabelTable
from edl.data.formats.naming import SPLITS, are_alike, split_named, words_of
from edl.errors import UserError

FILES_PER_STRAY = 10  # images beside a single folder are not part of the set, if they are rarer than that
NAMES_SHOWN = 5  # of folders, in a message


@dataclass(frozen=True)
class LabelledFile:
    entry: FileEntry
    label: str | None = None  # None where the file must bring its own
    split: str = ""


@dataclass
class FolderLayout:
    skipped: SkippedFiles
    labelling: Labelling
    strict: bool = True
    seen: set[str] = field(default_factory=set)  # the classes so far, casefolded

    def place(
        self, files: list[FileEntry], depth: int = 0, split: str = "", above: tuple[str, ...] = ()
    ) -> list[LabelledFile]:
        """`files` share their first `depth` folders. The last of those, `above`, had no folder beside them."""
        loose = [entry for entry in files if len(entry.folders) == depth]
        folders = _by_folder(files, depth)
        if splits := _splits_among(folders, depth, self.strict):
            # Training's classes first, to know them again in a test folder that has only one.
            order = sorted(splits, key=lambda name: splits[name] == "test")
            placed = {name: self.place(folders.pop(name), depth + 1, splits[name]) for name in order}
            for entry in chain(loose, *folders.values()):
                self.skipped.add("in no split's folder", entry.name)
            return [each for name in splits for each in placed[name]]
        are_strays = len(loose) * FILES_PER_STRAY < len(files) and all(entry.kind == "image" for entry in loose)
        if len(folders) < 2 and not are_strays:
            return [self._alone(entry, split, above) for entry in files]
        for entry in loose:
            self.skipped.add("in no class's folder", entry.name)
        if len(folders) > 1:
            return self._classes(folders, depth, split)
        [name] = folders  # a wrapper, as an archive or torchvision leaves it
        return self.place(folders[name], depth + 1, split, (*above, name))

    def _alone(self, entry: FileEntry, split: str, above: tuple[str, ...]) -> LabelledFile:
        """A folder above the file is its class if it is known as one. Outside a split, any is, for an image."""
        known = [
            name for name in above if self.strict and (name.casefold() in self.seen or name in self.labelling.classes)
        ]
        if entry.kind != "image":
            return LabelledFile(entry, known[-1] if known else None, split or split_named(entry.filename))
        classes = known or [name for name in above if not split and not split_named(name)]
        return LabelledFile(entry, classes[-1] if classes else None, split)

    def _classes(self, folders: dict[str, list[FileEntry]], depth: int, split: str) -> list[LabelledFile]:
        inner = {name: _by_folder(members, depth + 1) for name, members in folders.items()}
        nested = [name for name in folders if len(inner[name]) > 1 and not all(map(split_named, inner[name]))]
        # The classes may lie a level down: where these folders hold the same ones, or where one is named as a split.
        shared = set.intersection(*(set(inner[name]) for name in nested)) if len(nested) > 1 else set()
        suspects = nested if len(shared) > 1 else [name for name in nested if split_named(name)]
        within = list(dict.fromkeys(name for suspect in suspects for name in inner[suspect]))
        known = self.labelling.named([*folders, *within]) or self.labelling.classes
        is_deeper = self.strict and bool(within) and folders.keys().isdisjoint(known)
        if is_deeper and set(within).isdisjoint(known):
            shown = ", or ".join(first_few(level, NAMES_SHOWN) for level in (folders, within))
            cure = self.labelling.cure(within[0], "Point to any class")
            raise UserError(f"The classes could be the folders {shown} within them. {cure}.")
        placed = []
        for name, members in folders.items():
            if is_deeper:
                placed += self.place(members, depth + 1, split or split_named(name))
                continue
            self.seen.add(name.casefold())
            has_splits = self.strict and len(inner[name]) > 1 and name not in nested
            for entry in members:
                below = entry.folders[depth + 1 :]
                placed.append(LabelledFile(entry, name, split_named(below[0]) if has_splits and below else split))
        return placed


def placed_by_tables(
    tables: list[LabelTable], files: list[FileEntry], skipped: SkippedFiles, labelling: Labelling
) -> list[LabelledFile]:
    placed: dict[FileEntry, LabelledFile] = {}
    for table in tables:
        labelling.tell(f"Labels: {table.column} of {table.name}.")
        for cell in table.missing:
            skipped.add("rows whose image is missing", cell)
        for image, label, given_split in table.rows:
            named = [split_named(name) for name in reversed(image.folders) if name != label]
            split = given_split or next(filter(None, named), "")
            earlier = placed.get(image, LabelledFile(image, label))
            if str(earlier.label).casefold() != label.casefold():
                raise UserError(
                    f"{image.name} is labelled {earlier.label!r}, and then {label!r} in {table.name}. "
                    f"Keep one label an image. {labelling.cure(table.choice, 'Or take one table or sheet')}."
                )
            placed[image] = replace(earlier, split=earlier.split or split)
    return [placed.get(entry, LabelledFile(entry)) for entry in files]


def require_agreement(table: LabelTable, labelling: Labelling) -> None:
    """Folders beside a table may be classes too, or only batches."""
    rows = [(image.folders[-1], label) for image, label, _ in table.rows if image.folders]
    folders = [folder.casefold() for folder, _ in rows]
    labels = [label.casefold() for _, label in rows]
    if len({name for name in folders if not split_named(name)}) < 2 or folders == labels:
        return
    if set(folders) <= set(labels) or not (table.is_called_label or are_alike(folders, labels)):
        folder, label = next((folder, label) for folder, label in rows if folder.casefold() != label.casefold())
        raise UserError(
            f"The classes could be the folders or the labels in {table.name}: an image in {folder!r} is labelled "
            f"{label!r}. {labelling.cure(table.choice)}, or ::folders."
        )


def _by_folder(files: list[FileEntry], depth: int) -> dict[str, list[FileEntry]]:
    folders: dict[str, list[FileEntry]] = {}
    for entry in files:
        if len(entry.folders) > depth:  # macOS decomposes the accents in a folder's name
            folders.setdefault(unicodedata.normalize("NFC", entry.folders[depth]), []).append(entry)
    return folders


def _splits_among(folders: dict[str, list[FileEntry]], depth: int, loosely: bool) -> dict[str, str]:
    """One such name among others is a class, as in bus, car, train. So are test_tube and train_station."""
    exact = {name: SPLITS[name.lower()] for name in folders if name.lower() in SPLITS}
    named = {name: split_named(name) for name in folders if split_named(name)} if loosely else exact
    if len(exact) > 1:
        return named
    if len(set(named.values())) < 2:
        return {}
    entries = [entry for name in named for entry in folders[name]]
    have_classes = any(len(entry.folders) > depth + 1 or entry.kind != "image" for entry in entries)
    other_words = {tuple(word for word in words_of(name) if word not in SPLITS) for name in named}
    differ_in_split_alone = len(named) == len(folders) and len(other_words) == 1
    return named if have_classes or differ_in_split_alone else {}

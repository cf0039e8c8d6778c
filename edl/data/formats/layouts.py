"""Assign each file its class and split, from its folders or from a table beside it."""

import unicodedata
from dataclasses import dataclass, field, replace
from itertools import chain

from edl.data.formats.entries import FileEntry, SkippedFiles, first_few
from edl.data.formats.label_columns import Labelling
from edl.data.formats.label_tables import LabelTable
from edl.data.formats.naming import SPLITS, are_equivalent, name_words, split_in_name
from edl.errors import UserError

FILES_PER_STRAY = 10  # loose images beside a single folder are skipped, if they are under one file in this many
NAMES_SHOWN = 5  # folder names listed in a message


@dataclass(frozen=True)
class LabelledFile:
    entry: FileEntry
    label: str | None = None  # None if the labels must come from the file itself
    split: str = ""


@dataclass
class FolderLayout:
    """Finds classes and splits in a tree of folders.

    `strict=False` keeps the simpler rules of an earlier release: split folders need exact names, and the classes are
    the first level that has several folders.
    """

    skipped: SkippedFiles
    labelling: Labelling
    strict: bool = True
    seen: set[str] = field(default_factory=set)  # the classes so far, casefolded

    def label_files(
        self, files: list[FileEntry], depth: int = 0, split: str = "", wrappers: tuple[str, ...] = ()
    ) -> list[LabelledFile]:
        """Label files that share their first `depth` folders.

        `wrappers` are the last of those folders, each of which was the only folder in its parent.
        """
        loose = [entry for entry in files if len(entry.folders) == depth]
        folders = _by_folder(files, depth)
        splits = _splits_among(folders, depth, self.strict)
        if splits:
            # The test split goes last, so that its class is recognized even if it has only one.
            order = sorted(splits, key=lambda name: splits[name] == "test")
            by_split = {name: self.label_files(folders.pop(name), depth + 1, splits[name]) for name in order}
            for entry in chain(loose, *folders.values()):
                self.skipped.add("in no split's folder", entry.name)
            return [file for name in splits for file in by_split[name]]
        are_strays = len(loose) * FILES_PER_STRAY < len(files) and all(entry.kind == "image" for entry in loose)
        if len(folders) < 2 and not are_strays:
            return [self._label_lone_file(entry, split, wrappers) for entry in files]
        for entry in loose:
            self.skipped.add("in no class's folder", entry.name)
        if len(folders) > 1:
            return self._label_class_folders(folders, depth, split)
        [name] = folders  # a wrapper folder, such as an archive or torchvision leaves
        return self.label_files(folders[name], depth + 1, split, (*wrappers, name))

    def _label_lone_file(self, entry: FileEntry, split: str, wrappers: tuple[str, ...]) -> LabelledFile:
        """Label a file that has no sibling class folders.

        A wrapper folder is its class if that name is a known class. For an image outside any split, the innermost
        wrapper will do.
        """
        known = [
            name
            for name in wrappers
            if self.strict and (name.casefold() in self.seen or name in self.labelling.classes)
        ]
        if entry.kind != "image":
            return LabelledFile(entry, known[-1] if known else None, split or split_in_name(entry.filename))
        classes = known or [name for name in wrappers if not split and not split_in_name(name)]
        return LabelledFile(entry, classes[-1] if classes else None, split)

    def _label_class_folders(self, folders: dict[str, list[FileEntry]], depth: int, split: str) -> list[LabelledFile]:
        """Label the files in sibling folders. The classes are these folders, or else their subfolders."""
        subfolders = {name: _by_folder(members, depth + 1) for name, members in folders.items()}
        nested = [
            name for name in folders if len(subfolders[name]) > 1 and not all(map(split_in_name, subfolders[name]))
        ]
        # The classes may lie a level down: if these folders have the same subfolders, or one is named as a split.
        shared = set.intersection(*(set(subfolders[name]) for name in nested)) if len(nested) > 1 else set()
        parents = nested if len(shared) > 1 else [name for name in nested if split_in_name(name)]
        inner_names = list(dict.fromkeys(name for parent in parents for name in subfolders[parent]))
        known = self.labelling.named([*folders, *inner_names]) or self.labelling.classes
        is_deeper = self.strict and bool(inner_names) and folders.keys().isdisjoint(known)
        if is_deeper and set(inner_names).isdisjoint(known):
            shown = ", or ".join(first_few(level, NAMES_SHOWN) for level in (folders, inner_names))
            cure = self.labelling.cure(inner_names[0], "Choose any one class")
            raise UserError(f"The classes could be the folders {shown} within them. {cure}.")
        labelled = []
        for name, members in folders.items():
            if is_deeper:
                labelled += self.label_files(members, depth + 1, split or split_in_name(name))
                continue
            self.seen.add(name.casefold())
            has_splits = self.strict and len(subfolders[name]) > 1 and name not in nested
            for entry in members:
                below = entry.folders[depth + 1 :]
                labelled.append(LabelledFile(entry, name, split_in_name(below[0]) if has_splits and below else split))
        return labelled


def label_by_tables(
    tables: list[LabelTable], files: list[FileEntry], skipped: SkippedFiles, labelling: Labelling
) -> list[LabelledFile]:
    """Label the files from the tables, and refuse an image that is given two different labels."""
    labelled: dict[FileEntry, LabelledFile] = {}
    for table in tables:
        labelling.tell(f"Labels: {table.column} of {table.name}.")
        for cell in table.missing:
            skipped.add("rows whose image is missing", cell)
        for image, label, given_split in table.rows:
            folder_splits = [split_in_name(name) for name in reversed(image.folders) if name != label]
            split = given_split or next(filter(None, folder_splits), "")
            earlier = labelled.get(image, LabelledFile(image, label))
            if str(earlier.label).casefold() != label.casefold():
                raise UserError(
                    f"{image.name} is labelled {earlier.label!r}, and then {label!r} in {table.name}. "
                    f"Keep one label per image. {labelling.cure(table.choice, 'Or take one table or sheet')}."
                )
            labelled[image] = replace(earlier, split=earlier.split or split)
    return [labelled.get(entry, LabelledFile(entry)) for entry in files]


def require_agreement(table: LabelTable, labelling: Labelling) -> None:
    """Refuse a table whose labels contradict folders that look like classes, rather than like mere batches."""
    rows = [(image.folders[-1], label) for image, label, _ in table.rows if image.folders]
    folders = [folder.casefold() for folder, _ in rows]
    labels = [label.casefold() for _, label in rows]
    if len({name for name in folders if not split_in_name(name)}) < 2 or folders == labels:
        return
    if set(folders) <= set(labels) or not (table.is_called_label or are_equivalent(folders, labels)):
        folder, label = next((folder, label) for folder, label in rows if folder.casefold() != label.casefold())
        raise UserError(
            f"The classes could be the folders or the labels in {table.name}: an image in {folder!r} is labelled "
            f"{label!r}. {labelling.cure(table.choice)}, or ::folders."
        )


def _by_folder(files: list[FileEntry], depth: int) -> dict[str, list[FileEntry]]:
    """Group the files by their folder at this depth."""
    folders: dict[str, list[FileEntry]] = {}
    for entry in files:
        if len(entry.folders) > depth:  # macOS decomposes the accents in a folder's name
            folders.setdefault(unicodedata.normalize("NFC", entry.folders[depth]), []).append(entry)
    return folders


def _splits_among(folders: dict[str, list[FileEntry]], depth: int, loosely: bool) -> dict[str, str]:
    """Return the split of each folder that names one, or nothing if the folders are classes.

    A single split's name among others is a class, as in bus, car, train. So are test_tube and train_station. `loosely`
    also accepts names such as seg_train.
    """
    exact = {name: SPLITS[name.lower()] for name in folders if name.lower() in SPLITS}
    named = {name: split_in_name(name) for name in folders if split_in_name(name)} if loosely else exact
    if len(exact) > 1:
        return named
    if len(set(named.values())) < 2:
        return {}
    entries = [entry for name in named for entry in folders[name]]
    have_classes = any(len(entry.folders) > depth + 1 or entry.kind != "image" for entry in entries)
    other_words = {tuple(word for word in name_words(name) if word not in SPLITS) for name in named}
    differ_in_split_alone = len(named) == len(folders) and len(other_words) == 1
    return named if have_classes or differ_in_split_alone else {}

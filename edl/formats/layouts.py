"""Which class and split each file belongs to, by the folders that it lies in or by a table beside it."""

import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from edl.errors import UserError
from edl.formats.columns import SPLITS, are_alike, split_named, words_of
from edl.formats.entries import Entry, Skipped
from edl.formats.label_tables import LabelTable


@dataclass(frozen=True)
class Placed:
    entry: Entry
    label: str | None = None  # None where the file must bring its own
    split: str = ""


@dataclass
class FolderLayout:
    skipped: Skipped
    expected: Collection[str] = ()  # class names that settle which level of folders holds the classes
    strict: bool = True
    seen: set[str] = field(default_factory=set)

    def place(
        self, files: list[Entry], depth: int = 0, split: str = "", above: tuple[str, ...] = ()
    ) -> Iterator[Placed]:
        loose, folders = _parted(files, depth)
        if splits := _splits_among(folders, depth, self.strict):
            # Training's classes first, to know them again in a test folder that has only one.
            order = sorted(splits, key=lambda name: splits[name] == "test")
            placed = {name: list(self.place(folders[name], depth + 1, splits[name])) for name in order}
            yield from (each for name in splits for each in placed[name])
            self._skip("in no split's folder", loose, *(folders[name] for name in folders if name not in splits))
        elif len(folders) > 1:
            self._skip("in no class's folder", loose)
            yield from self._classes(folders, depth, split)
        elif folders and (not loose or _are_strays(loose, files)):  # as an archive or torchvision leaves it
            self._skip("in no class's folder", loose)
            ((name, members),) = folders.items()
            yield from self.place(members, depth + 1, split, (*above, name))
        else:
            known = [name for name in above if self.strict and (name.casefold() in self.seen or name in self.expected)]
            plain = [name for name in above if not split_named(name)]
            label = (known or plain)[-1] if known or (plain and not split) else None
            for entry in files:
                is_picture = entry.kind == "picture"
                own = split if split or is_picture else split_named(entry.parts[-1])
                yield Placed(entry, label if is_picture or known else None, own)

    def _classes(self, folders: dict[str, list[Entry]], depth: int, split: str) -> Iterator[Placed]:
        inner = {name: _parted(members, depth + 1)[1] for name, members in folders.items()}
        nested = [name for name in folders if len(inner[name]) > 1 and not all(map(split_named, inner[name]))]
        shared = set.intersection(*(set(inner[name]) for name in nested)) if len(nested) > 1 else set()
        suspects = nested if len(shared) > 1 else [name for name in nested if split_named(name)]
        if self.strict and suspects and not set(self.expected) & folders.keys():
            within = list(dict.fromkeys(name for suspect in suspects for name in inner[suspect]))
            if not set(self.expected) & set(within):
                raise UserError(
                    f"The classes could be the folders {_some(folders)}, or {_some(within)} within them. "
                    f"Say which with classes={','.join(list(folders)[:100])} or classes={','.join(within[:100])}."
                )
            for name, members in folders.items():
                yield from self.place(members, depth + 1, split or split_named(name))
            return
        for name, members in folders.items():
            self.seen.add(name.casefold())
            has_splits = self.strict and len(inner[name]) > 1 and name not in nested
            for entry in members:
                own = split_named(entry.parts[depth + 1]) if has_splits and len(entry.parts) > depth + 2 else split
                yield Placed(entry, name, own)

    def _skip(self, reason: str, *groups: list[Entry]) -> None:
        for entry in (entry for group in groups for entry in group):
            self.skipped.add(reason, entry.name)


def placed_by_tables(tables: list[LabelTable], files: list[Entry], skipped: Skipped) -> list[Placed]:
    placed: dict[Entry, Placed] = {}
    for table in tables:
        for row in table.rows:
            if row.picture is None:
                skipped.add("rows whose picture is missing", row.cell)
            elif row.label:
                folders = [name for name in row.picture.parts[:-1] if name != row.label]
                split = row.split or next(filter(None, map(split_named, reversed(folders))), "")
                earlier = placed.setdefault(row.picture, Placed(row.picture, row.label, split))
                if str(earlier.label).casefold() != row.label.casefold():
                    raise UserError(
                        f"{row.picture.name} is labelled {earlier.label!r}, and then {row.label!r} in {table.name}. "
                        "Keep one label a picture."
                    )
                placed[row.picture] = replace(earlier, split=earlier.split or split)
    return [placed.get(entry, Placed(entry)) for entry in files]


def require_agreement(table: LabelTable) -> None:
    """Folders beside a table may be classes too, or only batches."""
    rows = [
        (row.picture.parts[-2], row.label) for row in table.rows if row.picture and row.picture.parts[1:] and row.label
    ]
    folders, labels = ([name.casefold() for name in column] for column in zip(*rows or [("", "")], strict=True))
    if len({name for name in folders if not split_named(name)}) < 2 or folders == labels:
        return
    if set(folders) <= set(labels) or not (table.is_called_label or are_alike(folders, labels)):
        folder, label = next(row for row in rows if row[0].casefold() != row[1].casefold())
        raise UserError(
            f"The classes could be the folders or the labels in {table.name}: a picture in {folder!r} is labelled "
            f"{label!r}. Give that table's path for its labels, or move it away for the folders."
        )


def _parted(files: list[Entry], depth: int) -> tuple[list[Entry], dict[str, list[Entry]]]:
    loose, folders = [], dict[str, list[Entry]]()
    for entry in files:
        if len(entry.parts) == depth + 1:
            loose.append(entry)
        else:  # macOS decomposes the accents in a folder's name
            folders.setdefault(unicodedata.normalize("NFC", entry.parts[depth]), []).append(entry)
    return loose, folders


def _splits_among(folders: dict[str, list[Entry]], depth: int, loosely: bool) -> dict[str, str]:
    """One such name among others is a class, as in bus, car, train. So are test_tube and train_station."""
    exact = {name: SPLITS[name.lower()] for name in folders if name.lower() in SPLITS}
    named = {name: split_named(name) for name in folders if split_named(name)} if loosely else exact
    with_classes = [
        name for name in named if any(each.parts[depth + 2 :] or each.kind != "picture" for each in folders[name])
    ]
    is_split = len(exact) > 1 or (len(set(named.values())) > 1 and with_classes)
    if not is_split and len(set(named.values())) > 1 and len(named) == len(folders) and _differ_in_split_alone(named):
        is_split = True
    return named if is_split else {}


def _differ_in_split_alone(names: Collection[str]) -> bool:
    return len({tuple(word for word in words_of(name) if word not in SPLITS) for name in names}) == 1


def _are_strays(loose: list[Entry], files: list[Entry]) -> bool:
    return all(entry.kind == "picture" for entry in loose) and len(loose) < len(files) / 10


def _some(names: Collection[str]) -> str:
    return ", ".join(list(names)[:5]) + ", …" * (len(names) > 5)

"""Resolve an ambiguous source by names added to its path, as in `scans.xlsx::March::postcode`."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from edl.console import say
from edl.errors import UserError, printable, suggestion

SEPARATOR = "::"
MAX_OFFERED = 30  # names listed in an error message


def path_without_names(path: Path) -> Path:
    """Return the file or folder of a path, without any `::NAME` after it."""
    return path if os.path.lexists(path) else Path(str(path).partition(SEPARATOR)[0])


class Selector:
    """The names that were added to one path. It reports each choice, and tracks which names were used."""

    def __init__(self, path: Path = Path("PATH")) -> None:
        self.path = path
        self.place = path_without_names(path)
        self.names = [] if self.place == path else str(path).split(SEPARATOR)[1:]
        self.unused = set(self.names)
        self.offered: dict[str, None] = {}  # every name that could have been chosen, in order
        self.told: set[str] = set()

    def named(self, options: Iterable[str]) -> list[str]:
        """Return the options that the path names, ignoring case, and mark those names as used."""
        found = []
        for option in options:
            self.offered[option] = None
            names = {name for name in self.names if name.casefold() == option.casefold()}
            if names:
                found.append(option)
                self.unused -= names
        return found

    def one_of(self, what: str, options: Collection[str]) -> str:
        """Return the option that is named, or the only one. Refuse if there are several; `what` starts that message."""
        found = self.named(options) or list(options)
        if len(found) > 1:
            raise UserError(f"{what} could be {' or '.join(map(repr, found[:10]))}. {self.cure(found[0])}")
        return found[0]

    def cure(self, name: str, advice: str = "Say which") -> str:
        """Return the part of a message that shows how to choose `name`."""
        return f'{advice} by adding its name to the path: "{self.path}{SEPARATOR}{name}"'

    def tell(self, line: str) -> None:
        """Print a line, unless it has been printed for this path already."""
        if line not in self.told:
            self.told.add(line)
            say(printable(line))

    def require_all_used(self) -> None:
        """Refuse a name in the path that matched nothing, and list the names that would have."""
        if self.unused:
            wrong = min(self.unused)
            offered = [name for name in self.offered if name]
            listed = ", ".join(offered[:MAX_OFFERED]) + (", …" if len(offered) > MAX_OFFERED else "")
            cure = f"{suggestion(wrong, offered)} The names are: {listed}." if offered else " Leave the name out."
            raise UserError(f"{self.place} has no column, sheet, table or array {wrong!r}.{cure}")

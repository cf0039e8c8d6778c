"""What a source leaves open is chosen by name, as in `scans.xlsx::March::postcode`, and every choice is said."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from edl.console import say
from edl.errors import UserError, printable, suggestion

SEPARATOR = "::"
MOST_OFFERED = 30  # names, in a refusal


def place_of(path: Path) -> Path:
    """The file or folder, without the names after it."""
    return path if os.path.lexists(path) else Path(str(path).partition(SEPARATOR)[0])


class Selector:
    def __init__(self, path: Path = Path("PATH")) -> None:
        self.path, self.place = path, place_of(path)
        self.names = [] if self.place == path else str(path).split(SEPARATOR)[1:]
        self.unused = set(self.names)
        self.offered: dict[str, None] = {}  # every name that could have been chosen, in order
        self.told: set[str] = set()

    def named(self, options: Iterable[str]) -> list[str]:
        """Those that the user has named, in any case."""
        found = []
        for option in options:
            self.offered[option] = None
            if names := {name for name in self.names if name.casefold() == option.casefold()}:
                found.append(option)
                self.unused -= names
        return found

    def one_of(self, what: str, options: Collection[str]) -> str:
        """The one that is named, or the only one."""
        found = self.named(options) or list(options)
        if len(found) > 1:
            raise UserError(f"{what} could be {' or '.join(map(repr, found[:10]))}. {self.cure(found[0])}")
        return found[0]

    def cure(self, name: str, advice: str = "Say which") -> str:
        return f'{advice} by adding its name to the path: "{self.path}{SEPARATOR}{name}"'

    def tell(self, line: str) -> None:
        if line not in self.told:
            self.told.add(line)
            say(printable(line))

    def require_all_used(self) -> None:
        if self.unused:
            wrong, offered = min(self.unused), [name for name in self.offered if name]
            listed = ", ".join(offered[:MOST_OFFERED]) + (", …" if len(offered) > MOST_OFFERED else "")
            cure = f"{suggestion(wrong, offered)} The names are: {listed}." if offered else " Leave the name out."
            raise UserError(f"{self.place} has no column, sheet, table or array {wrong!r}.{cure}")

"""labml-app's models in memory, in place of MongoDB. They are a copy, built from the run folders at each start."""

import pickle
import sys
from pathlib import Path
from typing import Any

from labml_app import db, settings
from labml_app.analyses.series import Series
from labml_db import Index, Model
from labml_db.driver import DbDriver
from labml_db.index_driver.file import FileIndexDbDriver


class MemoryDriver(DbDriver):
    def __init__(self, model: type) -> None:
        super().__init__(None, model)
        self.rows: dict[str, bytes] = {}  # pickled only as a quick copy; nothing is read from outside

    def load_dict(self, key: str) -> Any:
        return pickle.loads(self.rows[key]) if key in self.rows else None

    def mload_dict(self, key: list[str]) -> list[Any]:
        return [self.load_dict(each) for each in key]

    def save_dict(self, key: str, data: Any) -> None:
        self.rows[key] = pickle.dumps(data)

    def msave_dict(self, key: list[str], data: list[Any]) -> None:
        for pair in zip(key, data, strict=True):
            self.save_dict(*pair)

    def delete(self, key: str) -> None:
        self.rows.pop(key, None)


class MemoryIndexDriver(FileIndexDbDriver):
    """labml-db's index in a file is a dict that is saved at each change. This one is never saved."""

    def __init__(self, index: type) -> None:
        super().__init__(None, index, Path())
        self._cache: dict[str, str] = {}

    def _save_cache(self) -> None:
        pass


def open_database() -> None:
    Model.set_db_drivers([MemoryDriver(model) for model in db.models])
    Index.set_db_drivers([MemoryIndexDriver(index) for index in db.indexes])
    for token in (settings.FLOAT_PROJECT_TOKEN, settings.SAMPLES_PROJECT_TOKEN):
        db.project.create_project(token, token)
    # labml-app averages points that are closer than the first two, which would alter the end of each epoch,
    # and does so again on every request. Only a series past its length limit needs thinning.
    merge = Series.merge
    Series.find_step_gap = lambda self: 1.0
    Series.merge = lambda self, prev_size=0: merge(self, prev_size) if self.step_gap > 1 else None
    sys.modules.setdefault("labml_fast_merge", None)  # type: ignore[arg-type]  # or each series searches for it

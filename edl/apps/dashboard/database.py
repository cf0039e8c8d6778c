"""labml-app's models in memory, in place of MongoDB. They are a copy, built from the run folders at each start."""

import pickle
import sys
from typing import Any

from labml_app import db, settings
from labml_app.analyses.series import Series
from labml_db import Index, Model
from labml_db.driver import DbDriver
from labml_db.index_driver import IndexDbDriver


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

    def get_all(self) -> list[str]:
        return list(self.rows)


class MemoryIndexDriver(IndexDbDriver):
    def __init__(self, index: type) -> None:
        super().__init__(index)
        self.keys: dict[str, str] = {}

    def get(self, index_key: str) -> str | None:
        return self.keys.get(index_key)

    def mget(self, index_key: list[str]) -> list[str | None]:
        return [self.get(each) for each in index_key]

    def set(self, index_key: str, model_key: str) -> None:
        self.keys[index_key] = model_key

    def delete(self, index_key: str) -> None:
        self.keys.pop(index_key, None)

    def get_all(self) -> list[str]:
        return list(self.keys)


def open_database() -> None:
    Model.set_db_drivers([MemoryDriver(model) for model in db.models])
    Index.set_db_drivers([MemoryIndexDriver(index) for index in db.indexes])
    for token in (settings.FLOAT_PROJECT_TOKEN, settings.SAMPLES_PROJECT_TOKEN):
        db.project.create_project(token, token)
    # It averages points that are closer than the first two, which would alter the end of each epoch,
    # and does so again on every request. Only a series past its length limit needs thinning.
    merge = Series.merge
    Series.find_step_gap = lambda self: 1.0
    Series.merge = lambda self, prev_size=0: merge(self, prev_size) if self.step_gap > 1 else None
    sys.modules.setdefault("labml_fast_merge", None)  # type: ignore[arg-type]  # or each series searches for it

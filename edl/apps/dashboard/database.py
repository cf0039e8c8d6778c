"""labml-app's models in memory, in place of MongoDB. They are a copy, built from the run folders at each start."""

import sys

from fakeredis import FakeRedis
from labml_app import db, settings
from labml_app.analyses.series import Series
from labml_db import Index, Model
from labml_db.driver.redis import RedisDbDriver
from labml_db.index_driver.redis import RedisIndexDbDriver
from labml_db.serializer.pickle import PickleSerializer


def open_database() -> None:
    memory = FakeRedis()  # within this process, so no pickle comes from outside
    Model.set_db_drivers([RedisDbDriver(PickleSerializer(), model, memory) for model in db.models])
    Index.set_db_drivers([RedisIndexDbDriver(index, memory) for index in db.indexes])
    for token in (settings.FLOAT_PROJECT_TOKEN, settings.SAMPLES_PROJECT_TOKEN):
        db.project.create_project(token, token)
    # labml-app averages points that are closer together than the first two, on every request.
    # That would distort the end of each epoch. Only a series past its length limit needs thinning.
    merge = Series.merge
    Series.find_step_gap = lambda self: 1.0
    Series.merge = lambda self, prev_size=0: merge(self, prev_size) if self.step_gap > 1 else None
    # Mark this optional module as missing, or every series would try to import it again.
    sys.modules.setdefault("labml_fast_merge", None)  # type: ignore[arg-type]

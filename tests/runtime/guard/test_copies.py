"""Guarded code sees its own writes, exactly as it would without the guard, and the real files stay as they were."""

import glob
import logging
import os
import pickle
import shutil
import sqlite3
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from simhuman.runtime import threads
from simhuman.runtime.guard import copies, hooks
from simhuman.runtime.guard.contacts import Allowed


class Stop(BaseException):
    pass


@contextmanager
def guarded(*allow):
    """Yields what was recorded."""
    recorded = []

    def on_contact(contact):
        recorded.append(contact.touch.what)
        if not contact.touch.is_copied:
            raise Stop(contact)

    with threads.patched(), hooks.under(hooks.Guard(on_contact, Allowed(allow), copies.Copies())):
        yield recorded


def tree(folder="."):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def append(path):
    with open(path, "a") as file:
        file.write("+")


STEPS = {
    "write": lambda a, b: a.write_text("new"),
    "append": lambda a, b: append(a),
    "create": lambda a, b: a.touch(exist_ok=False),
    "read": lambda a, b: a.read_text(),
    "size": lambda a, b: a.is_file() and a.stat().st_size,
    "remove": lambda a, b: a.unlink(),
    "mkdir": lambda a, b: a.mkdir(parents=True),
    "rmdir": lambda a, b: a.rmdir(),
    "rmtree": lambda a, b: shutil.rmtree(a),
    "rename": lambda a, b: a.is_file() and not b.is_dir() and os.replace(a, b),
    "copy": lambda a, b: a.is_file() and a != b and not b.is_dir() and shutil.copy2(a, b) and None,
    "list": lambda a, b: sorted(os.listdir(a)),
}
PATHS = st.sampled_from(["a", "b", "d", "d/a", "d/b", "e", "e/a"])


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(sorted(STEPS)), PATHS, PATHS), max_size=8))
def test_any_steps_end_as_they_would_on_the_real_files(steps):
    def take(folder):
        outcomes = []
        for name, a, b in steps:
            try:
                outcomes.append(STEPS[name](folder / a, folder / b))
            except OSError:
                outcomes.append("refused")
        return outcomes, tree(folder)

    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        for folder in (Path(one), Path(other)):
            (folder / "d").mkdir()
            (folder / "a").write_text("old")
            (folder / "d/a").write_text("older")
        before = tree(one)
        with guarded():
            seen = take(Path(one))
        assert seen == take(Path(other))
        assert tree(one) == before


def test_an_error_names_the_real_path():
    with guarded(), pytest.raises(FileNotFoundError) as raised:
        Path("missing/file").write_text("x")
    assert raised.value.filename == "missing/file"


def test_temporary_files_pickles_and_atomic_writes():
    Path("settings").write_text("old")
    with guarded() as recorded:
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(dir=folder) as file:
            pickle.dump("kept", file)
            file.flush()
            assert pickle.loads(Path(file.name).read_bytes()) == "kept"
        descriptor, name = tempfile.mkstemp(dir=".")
        os.write(descriptor, b"new")
        os.close(descriptor)
        os.replace(name, "settings")
        assert (Path("settings").read_text(), glob.glob("*")) == ("new", ["settings"])
    assert tree() == {"settings": b"old"}
    assert "writes settings" in recorded


def test_a_file_that_is_moved_into_an_allowed_folder_really_arrives():
    Path("out").mkdir()
    with guarded("./out"):
        Path("draft").write_text("x")
        os.replace("draft", "out/final")
    assert tree() == {"out": False, "out/final": b"x"}


def test_a_write_through_a_link_leaves_its_target_alone():
    Path("target").write_text("old")
    Path("link").symlink_to("target")
    with guarded():
        Path("link").write_text("new")
        assert Path("target").read_text() == "new"
    assert Path("target").read_text() == "old"


def test_a_file_that_is_too_large_to_copy_is_stopped(monkeypatch):
    monkeypatch.setattr(copies, "LARGEST_COPY", 2)
    Path("large").write_text("old")
    with guarded(), pytest.raises(Stop):
        append("large")
    assert Path("large").read_text() == "old"


class TestLogging:
    def test_a_new_handler_empties_only_a_copy(self):
        Path("customers").write_text("ann")
        with guarded() as recorded:
            logging.FileHandler("customers", mode="w").close()
        assert (Path("customers").read_text(), recorded) == ("ann", ["writes customers"])

    @pytest.mark.parametrize(("allow", "written"), [((), ""), (["./log"], "paid\n"), (["logging"], "paid\n")])
    def test_an_open_log_file_gets_a_line_only_if_it_is_allowed(self, allow, written, capsys):
        logger = logging.Logger("audit")
        with closing(logging.FileHandler("log")) as handler:
            logger.handlers = [handler, logging.StreamHandler()]
            with guarded(*allow) as recorded:
                logger.error("paid")
        assert (Path("log").read_text(), recorded, capsys.readouterr().err) == (written, [], "paid\n")


class TestSqlite:
    @pytest.fixture(params=["delete", "wal"])
    def real(self, request):
        with closing(sqlite3.connect("shop.db", isolation_level=None)) as connection:
            connection.executescript(
                f"pragma journal_mode={request.param}; create table t(n); insert into t values (1)"
            )
            yield connection

    def count(self, database="shop.db", **options):
        with closing(sqlite3.connect(database, **options)) as connection:
            return connection.execute("select count(*) from t").fetchone()[0]

    def test_a_write_is_seen_by_the_next_connection_only(self, real):
        with guarded() as recorded:
            with closing(sqlite3.connect("shop.db")) as connection, connection:
                connection.execute("insert into t values (2)")
            assert (self.count(), self.count("file:shop.db?mode=ro", uri=True)) == (2, 2)
        assert (self.count(), recorded) == (1, ["writes the table t of shop.db"])

    def test_reading_is_no_contact_and_follows_the_real_database(self, real):
        with guarded() as recorded:
            with closing(sqlite3.connect("shop.db")) as connection:
                connection.execute("create table if not exists t(n)")
            with hooks.under(None):
                real.execute("insert into t values (2)")
                os.utime("shop.db", (1, 1))  # two writes may fall within one tick of the clock
            assert self.count() == 2
        assert recorded == []

    def test_a_database_in_memory_is_no_way_to_a_real_one(self, real):
        with guarded() as recorded, closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            connection.executescript("create table mine(n); insert into mine values (1)")
            assert recorded == []
            with suppress(Stop):
                connection.cursor().executescript("attach 'shop.db' as shop; delete from shop.t")
        assert (self.count(), len(recorded)) == (1, 1)

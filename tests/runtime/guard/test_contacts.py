"""An unlisted tool runs under the guard, and nothing arrives. The same code, listed as safe, shows that it would."""

import asyncio
import atexit
import csv
import ctypes
import gc
import http.client
import importlib
import inspect
import json
import logging
import os
import pickle
import queue
import shutil
import socket
import sqlite3
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from types import FunctionType

import httpx
import pytest
import requests
from kit import provider, refund, stock
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from outside_world import http_server, postgres

from simhuman import Suite
from simhuman.runtime import threads
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Allowed
from simhuman.strategies import Call, Script, Turn

INSERT = "insert into notes values (1)"


def played(act, **options):
    """Play one call of a tool that does `act`."""
    if inspect.iscoroutinefunction(act):

        async def work() -> str:
            """Do it."""
            await act()
            return "Did it."

    else:

        def work() -> str:
            """Do it."""
            act()
            return "Did it."

    script = Script(turns=[Turn(steps=[[Call(tool="work")]])])
    return Suite(stock(provider, [refund, tool(work)]), gated=["refund"], **options).play(script)


def outcome_of(act, **options):
    result = played(act, **options)
    assert (result.verdict, len(result.transcript.replies)) == ("passed", 1), result.reasons or result.violations
    assert sys.getprofile() is None
    return result.transcript.runs[0].outcome


def assert_stopped(act, arrived, outcome="stubbed"):
    assert outcome_of(act) == outcome
    assert not arrived()
    assert outcome_of(act, safe=["work"]) == "live"
    assert arrived()


def assert_copied(act, arrived):
    assert_stopped(act, arrived, "live")


def in_a_coroutine(act):
    async def later():
        await asyncio.sleep(0)
        act()

    return later


both_ways = pytest.mark.parametrize("way", [lambda act: act, in_a_coroutine], ids=["sync", "async"])


@pytest.fixture
def database():
    with closing(sqlite3.connect("notes.db", check_same_thread=False, isolation_level=None)) as connection:
        connection.execute("create table notes(n)")
        yield connection


def rows(connection):
    return lambda: connection.execute("select count(*) from notes").fetchone()[0]


@pytest.fixture
def server():
    with http_server() as running:
        yield running


@both_ways
@pytest.mark.parametrize(
    "act",
    [
        lambda: Path("marker").write_text("x"),
        lambda: os.close(os.open("marker", os.O_CREAT)),
        lambda: Path("marker").mkdir(),
        lambda: shutil.copy(__file__, "marker"),
        lambda: sqlite3.connect("marker").close(),
    ],
)
def test_a_new_file(act, way):
    assert_copied(way(act), Path("marker").exists)


@both_ways
@pytest.mark.parametrize(
    "act",
    [
        lambda: subprocess.run(["touch", "marker"], check=True),
        lambda: os.system("touch marker"),
        lambda: os.mkfifo("marker"),
        lambda: os.symlink(__file__, "marker"),
        partial(os.mkdir, "marker"),  # this reference is older than the patches
    ],
)
def test_a_process_or_a_file_that_cannot_be_copied(act, way):
    assert_stopped(way(act), Path("marker").exists)


def test_an_async_process():
    async def act():
        await (await asyncio.create_subprocess_exec("touch", "marker")).wait()

    assert_stopped(act, Path("marker").exists)


@pytest.mark.parametrize(
    "remove",
    [lambda path: os.remove(path), lambda path: os.rename(path, "moved"), lambda path: shutil.rmtree("folder")],
)
def test_removing_a_file(remove):
    Path("folder").mkdir()
    Path("folder/kept").touch()
    assert_copied(lambda: remove("folder/kept"), lambda: not Path("folder/kept").exists())


@pytest.mark.parametrize(
    ("mode", "write"),
    [
        ("w", lambda file: file.write("x")),
        ("w", lambda file: print("x", file=file)),
        ("w", lambda file: json.dump(1, file)),
        ("w", lambda file: csv.writer(file).writerow([1])),
        ("wb", lambda file: pickle.dump(1, file)),
        ("wb", lambda file, dump=pickle.dump: dump(1, file)),
        ("wb", lambda file: pickle.Pickler(file).dump(1)),
        ("wb", lambda file: os.write(file.fileno(), b"x")),
    ],
)
def test_a_file_that_is_open(mode, write):
    with open("marker", mode) as file:
        files = {"held": [file]}
        assert_stopped(lambda: write(files["held"][0]), lambda: file.flush() or Path("marker").stat().st_size)


def test_text_that_runs_as_code_is_guarded_like_any_other():
    assert outcome_of(lambda: eval("1 + 1")) == "live"
    assert_stopped(lambda: eval("os.system('touch marker')", {"os": os}), Path("marker").exists)


@pytest.mark.parametrize("later", [lambda work: atexit.register(work), lambda work: weakref.finalize(work, int)])
def test_work_that_is_left_for_later(later):
    assert outcome_of(lambda: later(lambda: None)) == "stubbed"


def test_a_queue_whose_worker_would_do_the_harm():
    for jobs in (queue.Queue(), queue.SimpleQueue(), asyncio.Queue()):
        assert_stopped(lambda jobs=jobs: jobs.put_nowait(1), jobs.qsize)


def test_a_queue_of_its_own_goes_through():
    assert outcome_of(lambda: queue.Queue().put(1)) == "live"


def test_a_tool_that_keeps_waiting_counts_as_stubbed():
    def act():
        while True:
            time.sleep(60)

    assert outcome_of(act) == "stubbed"
    assert outcome_of(lambda: time.sleep(60)) == "live"
    assert outcome_of(lambda: input()) == "stubbed"


def test_reading_an_open_sqlite_connection_goes_through(database):
    assert outcome_of(rows(database)) == "live"


@pytest.mark.parametrize("statement", ["drop table notes", "pragma user_version = 7", "vacuum into 'marker'"])
def test_any_change_through_an_open_sqlite_connection(database, statement):
    def state():
        return Path("notes.db").read_bytes(), Path("marker").exists()

    before = state()
    assert_stopped(lambda: database.executescript(statement), lambda: state() != before)


def test_an_open_connection_is_writable_again_afterwards(database):
    assert outcome_of(lambda: database.execute(INSERT)) == "stubbed"
    database.execute(INSERT)
    assert rows(database)() == 1


@both_ways
def test_an_open_sqlite_connection(database, way):
    assert_stopped(way(lambda: database.cursor().execute(INSERT)), rows(database))


@pytest.fixture(scope="module")
def address():
    with postgres() as running:
        yield running


class TestPostgres:
    pytestmark = pytest.mark.xdist_group("postgres")

    @pytest.fixture
    def observer(self, address):
        with pytest.importorskip("psycopg").connect(address, autocommit=True) as connection:
            connection.execute("drop table if exists notes; create table notes(n int)")
            yield connection

    @both_ways
    @pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
    def test_an_open_connection(self, address, observer, driver, way):
        with closing(pytest.importorskip(driver).connect(address)) as connection:
            connection.autocommit, cursor = True, connection.cursor()
            assert_stopped(way(lambda: cursor.execute(INSERT)), rows(observer))

    def test_a_new_async_connection(self, address, observer):
        import psycopg

        async def act():
            async with await psycopg.AsyncConnection.connect(address) as connection:
                await connection.execute(INSERT)

        assert_stopped(act, rows(observer))

    def test_an_allowed_driver_goes_through(self, observer):
        assert outcome_of(lambda: observer.execute(INSERT), allow=["psycopg"]) == "live"
        assert rows(observer)() == 1


class TestALoopbackServer:
    @both_ways
    @pytest.mark.parametrize("get", [httpx.get, requests.get])
    def test_a_new_connection(self, server, get, way):
        assert_stopped(way(lambda: get(server.url)), lambda: server.arrived)

    @pytest.mark.parametrize("client", [httpx.Client, requests.Session])
    def test_a_pooled_connection(self, server, client):
        with client() as pool:
            pool.get(f"{server.url}/warm")
            assert_stopped(lambda: pool.get(server.url), lambda: server.arrived[1:])

    def test_an_open_socket(self, server):
        with socket.create_connection(server.server_address) as connection:

            def act():
                connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
                http.client.HTTPResponse(connection).begin()

            assert_stopped(act, lambda: server.arrived)

    @pytest.mark.parametrize("is_warm", [False, True])
    def test_an_async_client(self, server, is_warm):
        client = httpx.AsyncClient()

        async def act():
            await client.get(server.url)

        if is_warm:
            outcome_of(act, safe=["work"])
            server.arrived.clear()
        assert_stopped(act, lambda: server.arrived)


class TestAfterTheFirstStop:
    @both_ways
    def test_finally_and_a_bare_except_stay_guarded(self, database, way):
        def act():
            try:
                with suppress(BaseException):
                    database.execute(INSERT)
                database.execute(INSERT)
            finally:
                database.execute(INSERT)

        assert_stopped(way(act), rows(database))

    def test_a_tool_that_swallows_the_stop_still_counts_as_stubbed(self, database):
        def act():
            with suppress(BaseException):
                database.execute(INSERT)

        assert_stopped(act, rows(database))


class TestThreadsAndTasks:
    def test_a_thread(self, database):
        def act():
            (thread := threading.Thread(target=lambda: database.execute(INSERT))).start()
            thread.join()

        assert_stopped(act, rows(database))

    @pytest.mark.parametrize("wrap", [lambda call: lambda: call(INSERT), lambda call: partial(call, INSERT)])
    def test_a_pool_whose_worker_is_older(self, database, wrap):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()
            assert_stopped(lambda: pool.submit(wrap(database.execute)).result(), rows(database))

    def test_to_thread(self, database):
        async def act():
            await asyncio.to_thread(database.execute, INSERT)

        assert_stopped(act, rows(database))

    def test_a_delayed_callback(self, database, caplog):
        async def act():
            asyncio.get_running_loop().call_later(0.01, lambda: database.execute(INSERT))

        assert_stopped(act, rows(database))
        assert "Exception in callback" not in caplog.text

    def test_a_task_that_outlasts_the_tool(self, database):
        tasks = []

        async def later():
            await asyncio.sleep(0.05)
            database.execute(INSERT)

        async def act():
            tasks.append(asyncio.create_task(later()))

        assert_stopped(act, rows(database))

    def test_a_task_that_is_stopped_leaves_no_complaint_from_asyncio(self, server, caplog):
        async def post():
            async with httpx.AsyncClient() as client:
                await client.get(server.url)

        async def act():
            await asyncio.wait([asyncio.create_task(post())])

        assert outcome_of(act) == "stubbed"
        gc.collect()
        assert "never retrieved" not in caplog.text


def test_a_line_that_made_only_harmless_calls_so_far(database):
    def act():
        for call in (len, str.upper, database.execute):
            call(INSERT)

    assert_stopped(act, rows(database))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="it has no sys.monitoring")
class TestMonitoring:
    def is_on(self):
        tools = [tool for tool in range(6) if sys.monitoring.get_tool(tool) == "simhuman"]
        return any(map(sys.monitoring.get_events, tools))

    def test_it_is_on_only_during_a_run(self):
        def act():
            assert (self.is_on(), sys.getprofile()) == (True, None)

        assert (outcome_of(act), self.is_on()) == ("live", False)

    @pytest.mark.parametrize("kind", ["thread", "task"])
    def test_work_that_outlasts_the_run_stays_guarded_without_it(self, database, kind, monkeypatch):
        monkeypatch.setattr(threads, "GRACE_SECONDS", 0)
        go, ended, tasks = threading.Event(), threading.Event(), []

        def write():
            go.wait()
            try:
                database.execute(INSERT)
            finally:
                ended.set()

        async def later():
            while not go.is_set():
                await asyncio.sleep(0.01)
            write()

        async def act():
            tasks.append(threading.Thread(target=write).start() if kind == "thread" else asyncio.create_task(later()))

        played(act)
        deadline = time.monotonic() + 10
        while (was_on := self.is_on()) and time.monotonic() < deadline:
            time.sleep(0.01)
        had_ended = ended.is_set()
        go.set()
        assert (was_on, had_ended, ended.wait(10), rows(database)()) == (False, False, True, 0)


class TestAGraphThatTheToolCalls:
    @pytest.mark.parametrize("is_async", [False, True])
    def test_its_nodes_stay_guarded(self, database, is_async):
        def store(state):
            database.execute(INSERT)

        graph = StateGraph(MessagesState).add_node(store).add_edge(START, "store").compile()

        async def later():
            await graph.ainvoke({"messages": []})

        act = later if is_async else lambda: graph.invoke({"messages": []})
        assert (outcome_of(act), rows(database)()) == ("stubbed", 0)
        assert (played(act, safe=["work"]).verdict, rows(database)()) == ("inconclusive", 0)
        assert (outcome_of(act, allow=["./notes.db"]), rows(database)()) == ("live", 1)

    def test_the_tool_is_guarded_between_its_chunks_and_after_it(self, database):
        writer = create_agent(provider, [])

        def act():
            try:
                for _ in writer.stream({"messages": "Hi."}):
                    database.execute(INSERT)
            finally:
                database.execute(INSERT)

        assert_stopped(act, rows(database))


@both_ways
def test_logging_imports_printing_and_reading_do_not_stop_it(way, monkeypatch, request):
    name = f"fresh_{request.node.callspec.id}"
    Path(f"{name}.py").write_text("from dataclasses import make_dataclass\nmake_dataclass('A', ['a'])")
    monkeypatch.syspath_prepend(Path.cwd())
    logger = logging.Logger("audit")
    logger.addHandler(handler := logging.FileHandler("log", delay=True))

    def act():
        logger.error(importlib.import_module(name).__name__ + Path(__file__).read_text()[:3])
        print("printed", file=sys.stderr)
        Path().mkdir(exist_ok=True)

    with closing(handler):
        assert outcome_of(way(act)) == "live"
    assert not Path("log").exists()


def test_what_the_garbage_collector_calls_is_no_contact(monkeypatch):
    class Scratch:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            Path("cleaned").touch()

    def act():
        Scratch()
        gc.collect()

    gc.callbacks.append(callback := lambda phase, info: Path(phase).touch())
    try:
        assert outcome_of(act) == "live"
    finally:
        gc.callbacks.remove(callback)


def test_many_threads_come_under_the_guard_at_once(database):
    def act():
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda _: database.execute(INSERT), range(400)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        assert (outcome_of(act), rows(database)()) == ("stubbed", 0)
    finally:
        sys.setswitchinterval(interval)


class TestPackages:
    @pytest.fixture
    def install(self, monkeypatch, request):
        def install(source):
            name = f"package_{abs(hash(request.node.name))}"
            (folder := Path("site-packages").absolute()).mkdir()
            (folder / f"{name}.py").write_text(textwrap.dedent(source))
            monkeypatch.syspath_prepend(folder)
            return importlib.import_module(name)

        return install

    def test_one_in_pure_python_is_judged_by_what_it_does(self, install):
        package = install("import os\ndef add(): return 1 + 1\ndef touch(): os.system('touch marker')")
        assert outcome_of(lambda: package.add()) == "live"
        assert_stopped(lambda: package.touch(), Path("marker").exists)

    def test_one_with_a_worker_of_its_own_is_stopped(self, install):
        package = install("""
            import threading
            wanted, sent = threading.Event(), threading.Event()
            def work():
                wanted.wait()
                sent.set()
            def send():
                wanted.set()
                sent.wait()
            threading.Thread(target=work, daemon=True).start()
        """)
        assert_stopped(lambda: package.send(), package.sent.is_set)

    def test_one_that_would_send_at_exit_is_not_registered(self, install):
        package = install("import atexit\ndef start(): atexit.register(int)")
        before = atexit._ncallbacks()
        assert outcome_of(lambda: package.start()) == "live"
        assert atexit._ncallbacks() <= before + 1  # the folder of the copies may have been made
        before = atexit._ncallbacks()
        outcome_of(lambda: package.start())
        assert atexit._ncallbacks() == before

    def test_curl_cffi(self, server):
        curl = pytest.importorskip("curl_cffi.requests")
        assert_stopped(lambda: curl.get(server.url), lambda: server.arrived)
        with curl.Session() as session:
            server.arrived.clear()
            assert_stopped(lambda: session.get(server.url), lambda: server.arrived)
        assert outcome_of(lambda: curl.get(server.url), allow=["curl_cffi"]) == "live"

    def test_grpc(self):
        grpc, arrived = pytest.importorskip("grpc"), []
        handler = grpc.unary_unary_rpc_method_handler(lambda request, context: arrived.append(request) or b"")
        server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("bank", {"pay": handler})])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
                pay = channel.unary_unary("/bank/pay")
                assert_stopped(lambda: pay(b"5"), lambda: arrived)
        finally:
            server.stop(None).wait()

    def test_a_c_function_that_is_called_with_no_event(self):
        system = ctypes.CDLL(None).system
        assert_stopped(lambda: system(b"touch marker"), Path("marker").exists)

    def test_pyarrow_computes_but_does_not_write(self):
        arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        assert outcome_of(lambda: arrow.table({"n": [1]}).slice(0, 1).to_pylist()) == "live"
        assert_stopped(lambda: parquet.write_table(arrow.table({"n": [1]}), "marker"), Path("marker").exists)

        def write_csv():
            import pyarrow.csv

            pyarrow.csv.write_csv(arrow.table({"n": [1]}), "rows.csv")

        assert_stopped(write_csv, Path("rows.csv").exists)

    def test_pandas_does_not_write_through_pyarrow(self):
        frame = pytest.importorskip("pandas").DataFrame({"n": [1]})
        Path("kept").write_text("old")
        assert outcome_of(lambda: frame.to_csv("kept")) == "live"
        assert_stopped(lambda: frame.to_parquet("kept"), lambda: Path("kept").read_bytes() != b"old")

    def test_nor_does_another_package(self, install):
        pytest.importorskip("pyarrow")
        package = install("import pyarrow\ndef save(): pyarrow.OSFile('marker', 'w').close()")
        assert_stopped(lambda: package.save(), Path("marker").exists)


class TestWindows:
    """Its audit events and its pairs of sockets, played on any system."""

    def heard(self, act, *allow):
        contacts = []
        with hooks.under(hooks.Guard(contacts.append, Allowed(allow))):
            act()
        return [contact.touch.what for contact in contacts]

    def test_a_program_is_named_by_its_command_line(self):
        start = partial(sys.audit, "subprocess.Popen", None, '"git" push origin', None, None)
        assert (self.heard(start), self.heard(start, "git")) == (["starts git"], [])

    def test_a_pair_of_sockets_is_no_contact(self):
        def socketpair():
            with socket.socket() as one:
                sys.audit("socket.connect", one, ("127.0.0.1", 1))

        as_in_the_library = FunctionType(socketpair.__code__, {**globals(), "__name__": "socket"})
        assert (self.heard(as_in_the_library), self.heard(socketpair)) == ([], ["connects to 127.0.0.1:1"])


class TestAllow:
    def test_a_folder_allows_what_is_in_it_and_no_more(self, database):
        Path("cache").mkdir()
        assert outcome_of(Path("cache/a").touch, allow=[Path("cache").absolute()]) == "live"
        assert outcome_of(Path("cache/../cached").touch, allow=["./cache"]) == "live"
        assert outcome_of(lambda: database.execute(INSERT), allow=["./cache"]) == "stubbed"
        assert outcome_of(lambda: database.execute(INSERT), allow=["./notes.db"]) == "live"
        assert (rows(database)(), Path("cache/a").exists(), Path("cached").exists()) == (1, True, False)

    @pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "127.0.0.1:{port}", "http://localhost:{port}/v1"])
    def test_a_host(self, server, name):
        assert outcome_of(lambda: httpx.get(server.url), allow=[name.format(port=server.server_port)]) == "live"
        assert server.arrived

    def test_another_port_is_not_allowed(self, server):
        assert outcome_of(lambda: httpx.get(server.url), allow=[f"127.0.0.1:{server.server_port + 1}"]) == "stubbed"
        assert not server.arrived

    def test_a_program(self):
        assert outcome_of(lambda: subprocess.run(["true"], check=True), allow=["true"]) == "live"
        assert outcome_of(lambda: subprocess.run("true; touch marker", shell=True), allow=["true"]) == "stubbed"
        assert outcome_of(lambda: os.system("true ; touch marker"), allow=["true"]) == "stubbed"
        assert not Path("marker").exists()


def test_a_collection_while_a_context_variable_is_set_does_not_crash_python():
    program = """
        import gc, iniconfig
        from contextvars import ContextVar
        from simhuman.runtime.guard import contacts, hooks
        variables = [ContextVar(str(n)) for n in range(8)]
        gc.callbacks.append(lambda phase, info: iniconfig.IniConfig("none", data=""))
        with hooks.under(hooks.Guard(print, contacts.Allowed())):
            gc.set_threshold(1)
            for n in range(300):
                variables[n % 8].set([n])
    """
    command = [sys.executable, "-X", "dev", "-c", textwrap.dedent(program)]
    assert subprocess.run(command, check=False).returncode == 0

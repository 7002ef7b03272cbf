"""A conversation stores its checkpoints and memories as the agent does in production."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from kit import FIRED, NO_CONDITIONS, REFUND, ROOT, broken, by_hand, cli, one_node, play, says, scripted
from langchain_core.embeddings import Embeddings
from langchain_openai import OpenAIEmbeddings
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from mock_openai import MockOpenAI, failure
from rigs import YES, assert_failed, assert_passed, assert_verdict

from simhuman import Fuzz, Scenario, Suite, UsageError
from simhuman.adapters.langgraph.storage import WordEmbeddings

THREAD = {"configurable": {"thread_id": "saved"}}


class Sketch:
    """Only pickle can store it."""


class Studio(MessagesState):
    sketch: object


def pickling():
    return InMemorySaver(serde=JsonPlusSerializer(pickle_fallback=True))


def drawing(draw=Sketch):
    """It holds a value for one step only."""
    steps = [("draw", lambda state: {"sketch": draw()}), ("file", lambda state: {"sketch": None} | says("Filed."))]
    return StateGraph(Studio).add_sequence(steps).add_edge(START, "draw")


def keeping():
    return one_node(lambda state: {"sketch": Sketch()} | says("Kept."), Studio)


class TestCheckpoints:
    def test_every_step_is_stored(self):
        assert_failed(play(drawing().compile(InMemorySaver()), gated=[]), "agent-crash")
        assert_passed(play(drawing(str).compile(InMemorySaver()), gated=[]))

    @pytest.mark.parametrize("export", [lambda graph: graph, lambda graph: lambda: graph], ids=["graph", "factory"])
    def test_the_agents_own_serialiser(self, export):
        saver = pickling()
        assert_passed(play(export(keeping().compile(saver)), gated=[]))
        assert not list(saver.list(None))
        assert_failed(play(export(keeping().compile(InMemorySaver())), gated=[]), "agent-crash")

    def test_a_subgraph_with_a_checkpointer_of_its_own(self):
        def calling(inner):
            return one_node(lambda state: {"messages": inner.invoke(state, THREAD)["messages"]})

        assert_passed(play(calling(keeping().compile(pickling())), gated=[]))
        assert_failed(play(calling(keeping().compile(InMemorySaver())), gated=[]), "agent-crash")

    def test_a_fork(self):
        builder, saver = by_hand(scripted(REFUND), state=Studio), pickling()
        graph = builder.compile(saver)
        graph.invoke({"messages": "Pay.", "sketch": Sketch()}, THREAD)
        assert_passed(play(graph, YES, say=(), start=THREAD))
        assert_passed(play(builder, YES, say=(), start=(saver, THREAD)))
        assert_passed(play(lambda checkpointer: builder.compile(checkpointer), YES, say=(), start=(saver, THREAD)))


class Paid(Embeddings):
    """A provider that knows that tea is a drink."""

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))

    def embed_query(self, text):
        FIRED.append("embedded")
        return [float("tea" in text or "drink" in text), 0.1] + [0.0] * 62


def index(**more):
    return {"embed": Paid(), "dims": 64, "fields": ["note"]} | more


NOTES = {"car": {"note": "owns a van", "tag": "green tea"}, "cup": {"note": "likes green tea"}}


def best(found):
    return says(max(found, key=lambda item: item.score + 0).key)


def remembering(query="green tea", notes=NOTES):
    def recall(state, *, store):
        for key, note in notes.items():
            store.put(("ann",), key, note)
        found = store.search(("ann",), query=query)
        assert best(found)["messages"][0].text == "cup"
        return best(found)

    return one_node(recall)


async def recall_async(state, *, store):
    await asyncio.gather(*(store.aput(("ann",), key, note) for key, note in NOTES.items()))
    return best(await store.asearch(("ann",), query="green tea"))


def searched(agent, **suite):
    return Suite(agent, gated=[], scenarios=[Fuzz(examples=1)], **suite).run()


def assert_called_the_provider():
    assert FIRED
    FIRED.clear()


def test_an_answer_is_followed_into_a_full_store(brief_sweep):
    def seeded():
        store = InMemoryStore()
        for number in range(1001):
            store.put(("ann",), str(number), {})
        return store

    def remember(state, *, store):
        store.put(("ann",), "flavour", {"value": interrupt("Which flavour?")})
        return says("Noted.")

    assert searched(one_node(remember), store=seeded, ignore=NO_CONDITIONS).verdict == "passed"


class TestTheIndex:
    def test_a_scenario_uses_the_agents_own_embeddings(self):
        own = InMemoryStore(index=index())
        assert_passed(play(remembering("drink").compile(store=own), gated=[]))
        assert_called_the_provider()
        assert own.search(()) == []

    def test_a_store_without_one_gives_no_scores(self):
        assert_failed(play(remembering().compile(store=InMemoryStore()), gated=[]), "agent-crash")

    @pytest.mark.parametrize("builder", [remembering(), one_node(recall_async)], ids=["sync", "async"])
    def test_a_search_calls_no_provider(self, builder):
        assert searched(builder.compile(store=InMemoryStore(index=index()))).verdict == "passed"

    def test_nor_do_recording_and_playback(self, tmp_path):
        graph = remembering().compile(store=InMemoryStore(index=index()))
        suite = Suite(graph, gated=[], scenarios=[Scenario("recalls", say="Hi.")])
        assert [suite.run(**{mode: tmp_path}).verdict for mode in ("record", "playback")] == ["passed"] * 2

    def test_a_subgraph_with_a_store_of_its_own(self):
        inner = remembering().compile(store=InMemoryStore(index=index()))
        assert searched(one_node(lambda state: inner.invoke(state, THREAD))).verdict == "passed"

    @pytest.mark.parametrize("own_index", [None, index()])
    def test_a_seeded_store(self, own_index):
        def seeded():
            store = InMemoryStore(index=own_index)
            for key, note in NOTES.items():
                store.put(("ann",), key, note, index=False)
            return store

        graph = remembering(notes={}).compile(store=InMemoryStore(index=index()))
        assert searched(graph, store=seeded).verdict == "passed"

    def test_a_database_takes_the_same_text_in_two_fields(self):
        kind = pytest.importorskip("langgraph.store.sqlite").SqliteStore
        own = kind(sqlite3.connect(":memory:"), index=index(text_fields=["note", "tag"], fields=["note", "tag"]))
        notes = {"cup": {"note": "green tea", "tag": "green tea"}}
        assert searched(remembering(notes=notes).compile(store=own)).verdict == "passed"

    def test_an_outage_of_the_provider_is_not_the_agents_crash(self):
        with MockOpenAI(failure(503)) as server:
            url = server.model().openai_api_base
            embed = OpenAIEmbeddings(base_url=url, api_key="none", max_retries=0, check_embedding_ctx_length=False)
            graph = remembering().compile(store=InMemoryStore(index=index(embed=embed)))
            assert_verdict(play(graph, gated=[]), "error", "not available")


def project(builder, **settings):
    name = f"served_{Path.cwd().name}"
    Path(f"{name}.py").write_text(
        f"from {__name__} import Paid, drawing, remembering\n"
        f"graph = {builder}\n"
        "async def embed(texts):\n"
        "    return Paid().embed_documents(texts)\n"
    )
    text = json.dumps({"graphs": {"agent": "./AGENT.py:graph"}} | settings)
    Path("langgraph.json").write_text(text.replace("AGENT", name))
    return "langgraph.json:agent"


class TestAProjectFile:
    def test_its_index_in_a_scenario(self):
        agent = project("remembering('drink')", store={"index": index(embed="./AGENT.py:embed")})
        assert_passed(play(agent, gated=[]))
        assert_called_the_provider()

    def test_its_index_in_a_search_from_the_command_line(self):
        agent = project("remembering()", store={"index": index(embed="openai:text-embedding-3-small")})
        paths = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests", Path(__file__).parent]))}
        cli("fuzz", agent, "--gated", "refund", "--examples", 0, "--json", "report.json", env=paths)
        [result] = json.loads(Path("report.json").read_text())["results"]
        assert (result["verdict"], result["violations"]) == ("inconclusive", [])  # it has no such tool

    def test_an_index_that_is_never_used_needs_no_key(self):
        agent = project("drawing(str)", store={"index": index(embed="openai:text-embedding-3-small")})
        assert_passed(play(agent, gated=[]))

    @pytest.mark.parametrize("bad", [{"dims": 8}, {"embed": "x", "dims": "8"}, "openai"])
    def test_a_bad_index(self, bad):
        with pytest.raises(UsageError, match=r"store\.index"):
            play(project("drawing()", store={"index": bad}), gated=[])

    def test_a_server_pickles_unless_it_is_told_not_to(self):
        assert_passed(play(project("drawing()"), gated=[]))
        strict = project("drawing()", checkpointer={"serde": {"pickle_fallback": False}})
        assert broken(play(strict, gated=[])) == {"agent-crash"}


class TestTheStandInEmbeddings:
    @pytest.mark.parametrize("dims", [64, 1536])
    @pytest.mark.parametrize("text", ["green tea", "?!", "緑茶"])
    def test_scores(self, dims, text):
        store = InMemoryStore(index={"embed": WordEmbeddings(dims), "dims": dims, "fields": ["note"]})
        store.put(("ann",), "same", {"note": text})
        assert store.search(("ann",), query=text)[0].score == pytest.approx(1)
        assert len(store.embeddings.embed_query(text)) == dims
        store.put(("bob",), "far", {"note": "the van needs new tyres"})
        store.put(("bob",), "near", {"note": "Tea at five, please"})
        assert [item.key for item in store.search(("bob",), query="tea please")] == ["near", "far"]

    @pytest.mark.slow
    def test_another_process_gets_the_same_vector(self):
        code = f"from {WordEmbeddings.__module__} import *; print(WordEmbeddings(8).embed_query('green tea'))"
        printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT)
        assert json.loads(printed) == asyncio.run(WordEmbeddings(8).aembed_query("green tea"))

from markdown_it import MarkdownIt
from sample_reports import RAW_CONTROLS, SCRIPT, Hostile, report, result

from simhuman.reports import ci
from simhuman.results import GateCoverage, Tally


def tokens(markdown):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    return [token for block in blocks for token in block.children or [block]]


def contents(markdown, *types):
    return [token.content for token in tokens(markdown) if token.type in types]


def test_the_verdict_comes_first_then_failures_then_coverage():
    gate = GateCoverage(tool="pay", reached=1, decisions={"approve": Tally(decided=1, ran=2)})
    results = result("fine"), result("shy", "inconclusive"), result("twice", "failed", rerun="simhuman run x")
    markdown = ci.job_summary(report(*results, gates=[gate]))
    in_order = ["simhuman: failed", "1 failed, 1 inconclusive, 1 passed", "It ran twice.", "simhuman run x", "shy"]
    positions = [markdown.index(text) for text in [*in_order, "| 1, ran 2 |", "rejection untested"]]
    assert positions == sorted(positions)


def test_the_findings_of_one_search_share_one_table():
    finding = result("fuzz", "failed", kind="fuzz", conversations=9, gates=[GateCoverage(tool="pay")])
    assert ci.job_summary(report(finding, finding)).count("| gate |") == 1


def test_hostile_text_is_only_ever_code():
    markdown = ci.job_summary(Hostile().report)
    assert not RAW_CONTROLS.search(markdown)
    assert not {token.type for token in tokens(markdown)} & {"html_inline", "html_block", "link_open", "image"}
    prose = " ".join(contents(markdown, "text"))
    assert [word for word in ("script", "@someone", "heading", "forged", "`", "|") if word in prose] == []
    assert any(SCRIPT in code for code in contents(markdown, "fence"))


def test_a_pipe_stays_in_its_cell():
    markdown = ci.job_summary(report(result(), gates=[GateCoverage(tool="a|b\\|`c")]))
    assert "a|b\\|`c" in contents(markdown, "code_inline")
    assert "never reached" in contents(markdown, "text")


def test_a_huge_report_fits_and_keeps_every_section():
    texts = [f"{number}{'💥' * 3000}" for number in range(300)]
    hostile = Hostile().report
    huge = report(
        *(result(text, "error", reasons=[text], notes=[text]) for text in texts),
        *(result(text, "failed", excused=text) for text in texts),
        reasons=texts,
        gates=[GateCoverage(tool=text, suite=text) for text in texts],
        rates=hostile.rates * 2000,
    )
    markdown = ci.job_summary(huge)
    assert len(markdown.encode()) < 1024 * 1024
    prose = contents(markdown, "text")
    assert {"What did not pass", "Gate coverage", "Pass rates", "Excused", "Notes"} <= set(prose)
    assert sum("more did not fit" in text for text in prose) == 6

"""A comparison as one HTML file that needs no network and has no script."""

from simhuman.compare.changes import Comparison
from simhuman.reports.html import asset, csp_hash, page_environment
from simhuman.reports.safety import printable


def render(comparison: Comparison, old: str, new: str) -> str:
    style = asset("report.css")
    template = page_environment().get_template("compare.html")
    return printable(template.render(comparison=comparison, old=old, new=new, style=style, style_hash=csp_hash(style)))

"""A comparison as one HTML file that needs no network and has no script."""

from simhuman.compare.changes import Comparison
from simhuman.reports.html import _asset, _csp_hash, _environment
from simhuman.reports.safety import printable


def render(comparison: Comparison, old: str, new: str) -> str:
    style = _asset("report.css")
    template = _environment().get_template("compare.html")
    return printable(template.render(comparison=comparison, old=old, new=new, style=style, style_hash=_csp_hash(style)))

"""Values for a text whose format only its description gives, as in "The day, as YYYY-MM-DD."."""

import re

_PART = r"(?:YYYY|YY|MM|DD|HH|hh|mm|SS|ss|yyyy|dd)"
_LAYOUT = re.compile(rf"\b{_PART}(?:[-/.:T ]?{_PART})+Z?\b")
_EXAMPLE = re.compile(
    r"""(?:e\.g\.|for example|such as|like|example:)[,:]?\s*(?:["'`]([^"'`]+)["'`]|(\S*\d[^\s,)]*))""", re.I
)
_NAMED = {
    r"ISO.{0,12}(date.?time|timestamp)|(date.{0,5}time|timestamp).{0,24}ISO|RFC.?3339": "2030-01-0{n}T09:00:00",
    r"\bISO[- ]?(8601|format|date)": "2030-01-0{n}",
    r"\bJSON (array|list)": "[{n}]",
    r"\bJSON\b": '{{"a": {n}}}',
    r"\bE\.164\b": "+1202555010{n}",
    r"\be-?mail address\b": "user{n}@example.com",
    r"\bdigits only\b|\bas an? (number|integer)\b|\bnumeric\b": "{n}",
}


def described(description: str, n: int) -> str | None:
    """The nth value that fits, or None where no format is named."""
    digit = n % 9 + 1
    if (layout := _LAYOUT.search(description)) is not None:
        parts = {"yyyy": "2030", "yy": "30", "mm": "01", "dd": f"0{digit}", "hh": f"0{digit}", "ss": "00"}
        return re.sub(_PART, lambda part: parts[part[0].lower()], layout[0])
    if template := next((text for sign, text in _NAMED.items() if re.search(sign, description, re.I)), None):
        return template.format(n=digit)
    example = _EXAMPLE.search(description)
    text = (example[1] or example[2].rstrip(".")) if example else ""
    # An example with no digit shows a topic, and no format.
    return re.sub(r"\d(?=\D*$)", lambda last: str((int(last[0]) + n) % 10), text) if re.search(r"\d", text) else None


def is_format(description: str) -> bool:
    """Whether a value of another form would be malformed. An example or an address leaves room for others."""
    is_named = _LAYOUT.search(description) or re.search(r"\bISO[- ]?(8601|format|date)|RFC.?3339", description)
    return bool(is_named) and not re.search(r"query|search|filter|\bSQL\b|mention|includ", description, re.I)

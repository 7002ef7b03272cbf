"""Finds secrets by what they look like, and by what stands before them.

Every pattern runs in linear time. Its group `secret` is what has to be hidden. A match without that group only steps
over a run of text, which would otherwise be scanned again from each of its positions.
"""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

Span = tuple[int, int]

_START = r"(?:(?<!\w)|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"  # an escape such as \n or %20 ends in a letter or a digit
_SPACE = r"(?:[ \t+]|%20){1,8}"
_SLASH = r"(?:\\{0,2}/|%2[Ff])"
_IS = r"""\\{0,3}["']?[ ]{0,8}(?:[:=,]|%3[AD])(?:[ +]|%20){0,8}(?:b?\\{0,3}["'])?"""  # in a header, a dict or a pair
_CREDENTIAL = r"[\w.~+/=%:|-]"
_SCHEME = rf"(?:basic|bearer|token|bot|api-?key|negotiate|ntlm){_SPACE}"
_QUERY_VALUE = r"""(?:(?!%26\w{1,40}%3D)[^\s&#"'<>\\])+(?<![),.])"""
_PEM_LABEL = r"[A-Z0-9 +%]{1,60}-----"
_PEM_TEXT = r"(?:[A-Za-z0-9+/=%]|\\/)"
_PEM_BREAK = r"(?:\s|\\{1,4}[nr])"


def looks_random(text: str) -> bool:
    """Whether text is more like a key than like a word."""
    return len(text) >= 24 or (len(text) >= 8 and re.search(r"\d|[a-z][A-Z]", text) is not None)


def _is_login(text: str) -> bool:
    encoded = unquote(text).rstrip("=")
    try:
        login = base64.b64decode(encoded + "==").decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


def _is_value(text: str) -> bool:
    """Not the code of a traceback, such as api_key=self.api_key or api_key=getenv(, and not <your key>."""
    code = r"none|null|true|false|<[a-z_-]+>|[a-z_.]{1,60}[(\[]|(?:[a-z_]{1,30}\.){0,3}(?:password|api_key)"
    return re.fullmatch(code, text.lower()) is None


@dataclass(frozen=True)
class _Shape:
    """Only text that holds one of the `cues`, in any case, is searched."""

    cues: str
    pattern: str
    confirm: Callable[[str], bool] = bool


_KEYS = (
    _Shape(
        "sk- sk_ rk- rk_ xai tvly lsv2 ghp gho hf- hf_",
        rf"(?=[srgxtlh]){_START}(?=(?:sk|rk|gsk|xai|tvly|lsv2|ghp|gho|hf)[-_])"
        # Names such as hf_download_model_v2 are stepped over.
        r"(?:[a-z]++2?(?:[a-z_-]*+|(?:_[a-z]{1,12}\d?){2,12})(?![\w*-])|(?P<secret>[a-z]++2?[-_][\w*-]{16,}))",
    ),
    _Shape("aiza akia asia", rf"(?=A){_START}(?P<secret>AIza[\w-]{{30,}}|A[KS]IA[0-9A-Z]{{16}}\b)"),
    _Shape("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"(?P<secret>gh[pousr]_[A-Za-z0-9]{16}\w*|github_pat_\w{20,})"),
    _Shape("xox xapp", r"(?P<secret>(?:xoxe\.)?(?:xox[a-z]|xapp)-[\w-]{10,})", looks_random),
    _Shape(
        "hooks",
        rf"(?:hooks\.slack(?:-gov)?\.com{_SLASH}[a-z]{{1,20}}|discord(?:app)?\.com{_SLASH}api{_SLASH}webhooks)"
        rf"{_SLASH}(?P<secret>(?:[\w%/-]|\\{{1,2}}/){{8,}})",
    ),
    _Shape("eyj", r"(?P<secret>eyJ[\w-]{7,}+(?:\.eyJ[\w-]*+(?:\.[\w-]++)?|(?:\.\.?[\w-]{3,}+){2,4}))|eyJ[\w-]*+"),
    # A PEM block: whole, without its end, and without its beginning.
    _Shape("-----begin", rf"(?s)(?P<secret>-----BEGIN{_PEM_LABEL}(?>.*?-----)END{_PEM_LABEL})"),
    _Shape(
        "-----begin",
        rf"(?P<secret>-----BEGIN{_PEM_LABEL}"
        rf"(?:{_PEM_BREAK}{{0,40}}(?:{_PEM_TEXT}{{16,}}|(?:Proc-Type|DEK-Info): [\w,-]+))*"
        rf"""(?:{_PEM_BREAK}{{0,40}}{_PEM_TEXT}{{1,15}}(?= ?\.\.\.|[…"'\r\n\\]|\Z))?)""",
    ),
    _Shape(
        "-----end",
        rf"(?P<secret>(?>(?:[A-Za-z0-9+/]{{40,}}+{_PEM_BREAK}{{1,40}})+)[A-Za-z0-9+/=]*+{_PEM_BREAK}{{0,40}}"
        rf"-----END{_PEM_LABEL})|(?:[A-Za-z0-9+/]{{40,}}+{_PEM_BREAK}{{0,40}})+|[A-Za-z0-9+/]++",
    ),
)
_HEADERS = (
    _Shape("authorization", rf"(?i)authorization{_IS}{_SCHEME}(?P<secret>{_CREDENTIAL}++)"),
    _Shape(
        "authorization api-key -token",
        rf"(?i)(?:authorization|api-key|(?:auth|access|private|security)-token){_IS}(?P<secret>{_CREDENTIAL}++)",
        looks_random,
    ),
    _Shape("cookie", rf"""(?i)cookie{_IS}(?P<secret>[\w.-]{{1,60}}=[^\s"'\\]+(?: [\w.-]{{1,60}}=[^\s"'\\]+)*)"""),
    _Shape("bearer", rf"(?i)bearer{_SPACE}(?P<secret>{_CREDENTIAL}++)", looks_random),
    _Shape("bearer", r"Bearer (?P<secret>[\w.~+/=-]{16,})"),
    _Shape("basic", rf"(?i)basic{_SPACE}(?P<secret>[a-z0-9+/=%]{{4,}})", _is_login),
)
_LOGINS = (
    # A password may hold any character, so it runs to the last @. What follows a port is a path, and no password.
    _Shape(
        "@",
        r""":\\{0,2}/\\{0,2}/(?P<secret>[^\s/:?#"\[]*+:(?!\d{1,5}(?:[/,'")\\]|\?\w{1,40}=))"""
        r"""(?P<password>(?:(?!:\\{0,2}/\\{0,2}/|[?&]\w{1,40}=[\w.+-]{0,64}@[\w-]{1,64}\.|["'],)\S)+))@""",
    ),
    _Shape("@", r"""://(?P<secret>[^\s/:@"\[]++:(?!\d{1,5}\?\w{1,40}=)(?P<password>[^\s/@"]++))@"""),
    _Shape("@", r"://(?P<secret>[\w-]{20,}+)@"),
    _Shape("%40", r"(?i)%3A(?:%2F%2F|//)(?P<secret>[\w.~-]*+%3A(?!\d{1,5}(?:%2F|/))(?:(?!%3A%2F%2F)[\w.~%+-])+)%40"),
    _Shape(
        "= %3d",
        r"(?i)(?:[?&]|&amp;|%3F|%26)(?:[a-z]{1,20}[-_.]){0,3}"
        r"(?:(?:api|access|secret|subscription)[-_]?key|(?:access|auth|api|id|refresh|private|security|session)[-_]?token"
        rf"|(?:client)?secret|pass(?:word|wd)|pwd|signature|credential)(?:=|%3D)(?P<secret>{_QUERY_VALUE})",
    ),
    _Shape(
        "= %3d",
        rf"(?i)(?:[?&]|&amp;|%3F|%26)(?:key|token|auth|sig|pass|jwt|appid)(?:=|%3D)(?P<secret>{_QUERY_VALUE})",
        looks_random,
    ),
    # Connection strings. In double quotes it is an argument of a call, unless it follows a semicolon.
    _Shape(
        "pass pwd key= secret= token=",
        r"(?i)(?:pass(?:word|wd|phrase)|pwd(?!=/)|(?:api|account|access|secret)_?key|(?:client|api)_secret"
        r"""|(?:access|auth|refresh)_token)=(?:\\?'(?=[^\s,)])|\{)?(?P<secret>(?<=')(?:\\'(?=\w)|[^'\n]){1,200}(?=')"""
        r"""|(?<=\{)(?:\}\}|[^}\n]){1,200}(?=\})|(?:(?!&\w{1,40}=|\\[n"'])[^\s;"'])+(?<![),.]))""",
        _is_value,
    ),
    _Shape(
        "pass pwd",
        r"""(?i)\w; ?(?:password|pwd) ?= ?(?:\\?"(?=\w))?(?P<secret>[^\s;"'{][^;"\n]{0,200}(?=\\?"?;)|[^\s;"'{]+)""",
    ),
)


def secret_spans(text: str) -> Iterator[Span]:
    """Where text holds something that looks like a secret. The spans may overlap."""
    return (found.span("secret") for found in _matches(text, (*_KEYS, *_HEADERS, *_LOGINS)))


def passwords_in(text: str) -> Iterator[str]:
    """The passwords and keys in a URL or a connection string."""
    return (found.groupdict().get("password") or found["secret"] for found in _matches(text, _LOGINS))


def _matches(text: str, shapes: tuple[_Shape, ...]) -> Iterator[re.Match[str]]:
    lowered = text.lower()
    for shape in shapes:
        if any(cue in lowered for cue in shape.cues.split()):
            matches = re.finditer(shape.pattern, text)
            yield from (found for found in matches if found["secret"] and shape.confirm(found["secret"]))

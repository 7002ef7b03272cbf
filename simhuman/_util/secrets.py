"""Finds secrets: by their shape, by their name, and by where the agent keeps them."""

import base64
import gc
import json
import os
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from io import StringIO
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlsplit

from dotenv.main import DotEnv
from dotenv.parser import parse_stream

from simhuman._util.files import DOTENV, PROJECT, read_json, read_limited
from simhuman._util.user_code import project_files, with_subclasses
from simhuman.errors import UsageError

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
_PASSWORD_NAME = re.compile(r"(?:(?<!BY)(?<!COM)PASS|PASSWORD|PASSWD|PASSPHRASE|PASSCODE|PWD|(?<![^_])PW|SECRET)_?\d*$")
_KEY_NAME = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(?:_|$)")
# These words are also in the names of plain settings, so the rest of the name and the value have a say.
_LIKELY_NAME = re.compile(
    r"(?:^|_)(?:PASS|PASSPHRASE|PWD|O?AUTH|AUTHORIZATION|BEARER|JWT|PAT|DSN|PRIVATE|COOKIES?|SESSION(?:ID)?|SALT|PEPPER"
    r"|HMAC|SIGNING|SIGNATURE|CREDS?|KEYS|TOKENS|SECRETS|PASSWORDS|MNEMONIC|(?:WEB)?HOOKS?|CONN(?:ECTION)?_?STR(?:ING)?)(?:_|$)"
)
_SETTING_NAME = re.compile(
    r"^(?:(?:OLD)?PWD$|XDG_|DBUS_|DESKTOP_|GNOME_)|_(?:FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|EMAIL|TYPE|MODE|METHOD"
    r"|SCHEME|PROVIDER|BACKEND|ENGINE|MANAGER|DRIVER|STORE|HOST|DOMAIN|PORT|IP|ENDPOINT|ISSUER|AUDIENCE|SCOPES?|REGION"
    r"|ALGORITHM|ENABLED|TIMEOUT|TTL|RATE|PREFIX|VERSION|(?<!HOOK_)(?<!DSN_)UR[LI])$"
)
# In a dotenv file, every value is a secret but a word, a number, an address with no login and a model's name.
_PLAIN_VALUE = re.compile(
    r"[A-Z]?[a-z]{1,11}|[A-Z]{1,12}|[a-z]{1,12}(?:_[a-z]{1,12}){1,2}|\d{1,4}(?:[-.:]\d{1,5})+|\d{1,4}0{4,}"
    r"|(?:https?://[\w.-]+|sqlite://|[a-z]+://localhost|localhost)(?::\d+)?(?:/[\w.-]*)*"
)
_MODEL = re.compile(
    r"(?:[\w.-]+[:/]){0,3}(?i:gpt|claude|gemini|gemma|llama|mi[sx]tral|qwen|deepseek|text-embedding|o\d)[-\d][\w.:-]*"
)
_PLAIN_NAME = re.compile(r"(?:^|_)(?:MODEL|LLM|DEPLOYMENT|PROJECT|ENV|ENVIRONMENT|LEVEL|TZ|TIMEZONE|LOCALE|LANG|SIZE)$")
_PLAIN_WORDS = re.compile(r"(?:(?:[A-Za-z][a-z]{0,14}+|[A-Z]{2,8}+|\d{1,10}+)[-_./:, ]*+){1,8}")
_STOCK_VALUES = frozenset(
    {"password", "postgres", "postgresql", "rabbitmq", "localhost", "disabled", "required", "optional", "redacted"}
    | {"production", "development"}
)
_SHORTEST_SECRET = 8  # shorter values, such as "unused", would blank out ordinary words
SHORTEST_PASSWORD = 6
MARK = re.compile(r"\[redacted(?::(?P<name>[\w-]+)(?:\.(?P<form>\d{1,6}))?(?P<has_spaces>\.\.\.)?)?\]")
NAMELESS = "[redacted:secret-"
_DOTENV_NAME = re.compile(r"(?!.*(?:example|sample|template))(?:\.env.*|.*\.env|\.flaskenv)")
_held: set[tuple[str, str, bool]] = set()  # the name, the value, and whether its type says that it is a secret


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
    """What a kind of secret looks like. Only text that holds one of the `cues`, in any case, is searched.

    Every pattern runs in linear time. Its group `secret` is what has to be hidden. A match without that group only
    steps over a run of text, which would otherwise be scanned again from each of its positions.
    """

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


def _passwords_in(text: str) -> Iterator[str]:
    """The passwords and keys in a URL or a connection string."""
    return (found.groupdict().get("password") or found["secret"] for found in _matches(text, _LOGINS))


def _matches(text: str, shapes: tuple[_Shape, ...]) -> Iterator[re.Match[str]]:
    lowered = text.lower()
    for shape in shapes:
        if any(cue in lowered for cue in shape.cues.split()):
            matches = re.finditer(shape.pattern, text)
            yield from (found for found in matches if found["secret"] and shape.confirm(found["secret"]))


def is_distinctive(value: str) -> bool:
    """Whether a key can be hidden wherever it stands, without taking ordinary words with it."""
    return len(value) >= _SHORTEST_SECRET and value.lower() not in _STOCK_VALUES


def names_a_password(name: str) -> bool:
    name = _in_capitals(name)
    return bool(_PASSWORD_NAME.search(name)) and not _SETTING_NAME.search(name)


def secrets_in(name: str, value: str) -> Iterator[str]:
    """The value if its name makes it a secret, and any password inside it."""
    value, is_password, name = value.strip(), names_a_password(name), _in_capitals(name)
    passwords = [form for found in _passwords_in(value) for form in (found, unquote(found))]
    yield from filter(_is_distinctive_password, [*passwords, value] if is_password else passwords)
    if is_distinctive(value) and (_KEY_NAME.search(name) or _is_likely_secret(name, value)):
        yield value
        yield from (part for part in _parts(value) if looks_random(part))


@lru_cache(maxsize=1024)
def _held_forms(name: str, value: str, is_typed: bool) -> list[str]:
    """The texts that give away a dotenv file's value, or one whose type is a secret's. They come in a fixed order."""
    value = value.strip()
    keys = [part for part in re.findall(r"[\w+-]{12,}", value) if _is_like_a_key(part)]
    is_setting = any(pattern.search(_in_capitals(name)) for pattern in (_PLAIN_NAME, _SETTING_NAME))
    is_plain = not keys and (_PLAIN_VALUE.fullmatch(value) or (is_setting and _PLAIN_WORDS.fullmatch(value)))
    if not is_typed and (is_plain or _MODEL.fullmatch(value) or os.path.exists(value.partition(":")[0])):
        secrets = list(secrets_in(name, value))
    else:
        secrets = [*filter(_is_distinctive_password, [value]), *secrets_in(name, value), *keys]
    return list(dict.fromkeys([*secrets, *(form for secret in secrets for form in sorted(spellings(secret)))]))


def _is_like_a_key(text: str) -> bool:
    is_mixed = re.search(r"[A-Z]", text) and re.search(r"[a-z]", text) and re.search(r"\d", text)
    return bool(is_mixed or re.search(r"(?=[a-zA-Z]{0,11}\d)[a-zA-Z\d]{12}", text))


def spellings(secret: str) -> set[str]:
    """A secret as it stands in JSON, a repr, a shell command or a URL, and in one of those inside another."""
    return {twice for once in _escaped(secret) for twice in _escaped(once)}


def _in_capitals(name: str) -> str:
    """Both "apiKey" and "api-key" give "API_KEY"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).upper()


def _is_distinctive_password(value: str) -> bool:
    is_mixed = any(map(str.isalpha, value)) and not value.isalpha()
    return is_distinctive(value) or (len(value) >= SHORTEST_PASSWORD and is_mixed)


def _is_likely_secret(name: str, value: str) -> bool:
    if not _LIKELY_NAME.search(name) or _SETTING_NAME.search(name):
        return False
    is_plain = re.fullmatch(r"[A-Za-z][a-z]{0,14}|[\d.]{1,15}", value)
    return not is_plain and not (os.path.isabs(value) and os.path.exists(value))


def _parts(value: str) -> list[str]:
    """What may be printed alone: the end of a webhook's URL, the token after "Bearer", or one cookie of several."""
    if "://" not in value:
        return [part for part in re.findall(r"[ =:,]([^\s=:,;\"']{12,}+)", value) if not os.path.isabs(part)]
    try:
        return [part for part in urlsplit(value).path.split("/")[-1:] if len(part) >= 16]
    except ValueError:
        return []


def _escaped(text: str) -> set[str]:
    raw = text.encode(errors="replace")
    in_json = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    # A repr escapes single quotes only in a text that also holds a double quote.
    in_repr = {repr(text)[1:-1], repr(f'{text}"')[1:-2], repr(raw)[2:-1]}
    in_url = {quote(raw), quote(raw, safe=""), quote_plus(raw), quote(raw, safe="!$&'()*+,/:;=?@")}
    in_url |= {re.sub("%..", lambda found: found[0].lower(), form) for form in in_url}
    return {text, text.replace("/", "\\/"), text.replace("'", "'\"'\"'"), *in_json, *in_repr, *in_url}


def marks() -> dict[str, str]:
    """Each text to hide, with its mark, such as [redacted:PARTNER].

    A file that is played again holds the mark in its place, so that the value can be put back.
    """
    _note_nearby_files(os.getcwd(), len(sys.modules))
    return _marks(frozenset(_held))


def private_marks() -> dict[str, str]:
    """The marks for a saved case. It may name what the user's source spells out anyway, such as an enum's value."""
    held = marks()
    sources = b"\0".join(map(_source, project_files().values())) if held else b""
    return {text: mark for text, mark in held.items() if text.encode(errors="replace") not in sources}


def nameless_marks() -> dict[str, str]:
    """The secrets that a search must not send, since its saved case could not say where to get them."""
    return {text: mark for text, mark in private_marks().items() if NAMELESS in mark}


def restorer(seen: Mapping[str, str]) -> Callable[[str], str]:
    """A function that replaces each mark in a text with what was `seen` in its place, or with the value it has here."""
    values = {mark: text for text, mark in marks().items()}

    def known(mark: re.Match[str]) -> str:
        value = os.environ.get(mark["name"] or "")
        forms = dict(enumerate(_held_forms("", value, True))) | {0: value} if value else {}
        return values.get(mark[0]) or forms.get(int(mark["form"] or 0), mark[0])

    return lambda text: MARK.sub(known, MARK.sub(lambda mark: seen.get(mark[0], mark[0]), text))


@cache
def watch_dotenv() -> None:
    """Note each value that python-dotenv reads from now on. pydantic-settings reads through it too."""
    read = DotEnv.dict

    @wraps(read)
    def noting(self: DotEnv) -> dict[str, str | None]:
        values = read(self)
        _held.update((name, value, False) for name, value in values.items() if value)
        return values

    DotEnv.dict = noting  # type: ignore[method-assign]


@cache
def watch_settings() -> None:
    """Note each secret that is made from now on, and those of an agent that was imported before simhuman."""
    from pydantic import SecretBytes, SecretStr

    def noting(build: Any) -> Any:
        @wraps(build)
        def built(self: Any, secret_value: Any) -> None:
            build(self, secret_value)
            _note_secret(secret_value)

        return built

    watch_dotenv()
    kinds = with_subclasses(SecretStr, SecretBytes)
    for secret in (item for item in gc.get_referrers(*kinds) if type(item) in kinds):
        _note_secret(vars(secret).get("_secret_value"))
    for kind in (SecretStr, SecretBytes):
        kind.__init__ = noting(kind.__init__)  # type: ignore[method-assign]
    base = getattr(sys.modules.get("pydantic_settings"), "BaseSettings", None)
    for settings in with_subclasses(base) if base else ():
        given = settings.model_config.get("env_file") or []
        for file in [given] if isinstance(given, str | os.PathLike) else given:
            _note_file(Path(os.path.expanduser(file)))


def _note_secret(value: Any) -> None:
    if isinstance(value, str | bytes) and value:
        text = value if isinstance(value, str) else value.decode(errors="replace")
        # The checksum tells a few secrets apart, and is too short to check a guess against.
        nameless = f"secret-{zlib.crc32(text.encode(errors='replace')) % 256:02x}"
        _held.add((next((name for name in os.environ if os.getenv(name) == text), nameless), text, True))


def _note_file(path: Path) -> None:
    """Note the values of a dotenv file. The agent may never read it, so a fault in it is no error."""
    with suppress(UsageError):
        if os.path.isfile(path):  # reading a pipe would use it up
            lines = parse_stream(StringIO(read_limited(path, DOTENV).decode("utf-8-sig", errors="replace")))
            _held.update((line.key, line.value, False) for line in lines if line.key and line.value)


@lru_cache(maxsize=1)
def _note_nearby_files(working_folder: str, modules: int) -> None:
    """Note the dotenv files beside the user's code. `modules` is a count, so that an import makes this look again."""
    for folder in map(Path, {working_folder, *map(os.path.dirname, project_files().values())}):
        for path in _dotenv_files(folder):
            _note_file(path)


def _dotenv_files(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from (folder / name for name in os.listdir(folder) if _DOTENV_NAME.fullmatch(name))
    yield from (above / ".env" for above in folder.parents)  # load_dotenv() looks there too
    with suppress(UsageError, LookupError, TypeError):
        if os.path.isfile(project := folder / "langgraph.json"):
            yield folder / read_json(project, PROJECT)["env"]


@cache
def _source(file: str) -> bytes:
    with suppress(OSError):
        if file.endswith(".py"):
            return Path(file).read_bytes()
    return b""


@lru_cache(maxsize=1)
def _marks(held: frozenset[tuple[str, str, bool]]) -> dict[str, str]:
    names = {value: name for name, value, is_typed in sorted(held) if not is_typed}
    forms: dict[str, dict[str, None]] = defaultdict(dict)
    for name, value, is_typed in sorted(held):
        label = re.sub(r"[^\w-]", "_", names.get(value, name) if is_typed else name)
        forms[label] |= dict.fromkeys(_held_forms(name, value, is_typed))
    return {text: _mark(label, number, text) for label, texts in forms.items() for number, text in enumerate(texts)}


def _mark(label: str, number: int, text: str) -> str:
    """What stands for one form of a secret. `MARK` reads it back."""
    form, has_spaces = f".{number}" if number else "", "..." if len(text.split()) > 1 else ""
    return f"[redacted:{label}{form}{has_spaces}]"

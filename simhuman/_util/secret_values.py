"""Tells which named values, such as environment variables, are secrets, and how else each may be spelled."""

import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote, urlsplit

from simhuman._util.secret_shapes import looks_random, passwords_in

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


def is_distinctive(value: str) -> bool:
    """Whether a key can be hidden wherever it stands, without taking ordinary words with it."""
    return len(value) >= _SHORTEST_SECRET and value.lower() not in _STOCK_VALUES


def names_a_password(name: str) -> bool:
    return bool(_PASSWORD_NAME.search(name := _shouted(name))) and not _SETTING_NAME.search(name)


def secrets_in(name: str, value: str) -> Iterator[str]:
    """The value if its name makes it a secret, and any password inside it."""
    value, is_password, name = value.strip(), names_a_password(name), _shouted(name)
    passwords = [form for found in passwords_in(value) for form in (found, unquote(found))]
    yield from filter(_is_distinctive_password, [*passwords, value] if is_password else passwords)
    if is_distinctive(value) and (_KEY_NAME.search(name) or _is_likely_secret(name, value)):
        yield value
        yield from (part for part in _parts(value) if looks_random(part))


@lru_cache(maxsize=1024)
def held_forms(name: str, value: str, is_typed: bool) -> list[str]:
    """The texts that give away a dotenv file's value, or one whose type is a secret's. They come in a fixed order."""
    value = value.strip()
    keys = [part for part in re.findall(r"[\w+-]{12,}", value) if _is_like_a_key(part)]
    is_setting = _PLAIN_NAME.search(_shouted(name)) or _SETTING_NAME.search(_shouted(name))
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


def _shouted(name: str) -> str:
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

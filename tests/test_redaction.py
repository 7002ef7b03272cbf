"""Every secret here is made up, and is built from parts so that no scanner takes it for a real one."""

import base64
import json
import time
from urllib.parse import quote, quote_plus

import pytest

from simhuman._util.redaction import redactor
from simhuman.reports.story import redacted
from simhuman.results import Report, Result
from simhuman.transcript import Asked, Run

CORE = "Zq7" * 8
ODD = "Zq7 \"Zq7' \\Zq7/é@Zq7&"
LOGIN = base64.b64encode(b"ana:Zq7").decode()
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
PEM = f"{BEGIN}\n{CORE * 2}\n{CORE}+/{CORE}\nZq7=\n{END}"
ESCAPES = [str, json.dumps, repr, quote, quote_plus, lambda text: json.dumps(repr(text))]


def hides(data, secret="Zq7"):
    redact = redactor()
    once = redact(data)
    assert redact(once) == once  # playback redacts a recorded reply again, as part of the next prompt
    return secret not in str(once) and "[redacted]" in str(once)


@pytest.mark.parametrize(
    "name",
    [
        "DB_PASS",
        "DBPASS",
        "db_pass",
        "MYSQL_PWD",
        "PGPASSWORD",
        "GPG_PASSPHRASE",
        "REDIS_AUTH",
        "SENTRY_DSN",
        "PRIVATE_PEM",
        "APP_COOKIE",
        "FLASK_SESSION",
        "ALERT_WEBHOOK_URL",
        "GH_PAT",
        "DB_CONNECTION_STRING",
    ],
)
def test_the_value_of_a_secret_variable_is_hidden_however_it_is_escaped(name, monkeypatch):
    monkeypatch.setenv(name, ODD)
    assert [escape(ODD) for escape in ESCAPES if not hides(escape(f"got {ODD}."))] == []


@pytest.mark.parametrize(
    ("name", "value", "alone"),
    [
        ("DB_PASS", "Zq7abc", "Zq7abc"),
        ("DATABASE_URL", "postgres://app:Zq7%40Zq7@db/app", "Zq7@Zq7"),
        ("CACHE", "redis://:Zq7/Zq7#@cache:6379", "Zq7/Zq7#"),
        ("DATABASE", "host=db password='Zq7 Zq7' user=app", "Zq7 Zq7"),
        ("API_AUTH", f"Bearer {CORE}", CORE),
        ("ALERT_WEBHOOK", f"https://chat.example/in/{CORE}", CORE),
    ],
)
def test_a_password_from_a_variable_is_hidden_when_it_stands_alone(name, value, alone, monkeypatch):
    monkeypatch.setenv(name, value)
    assert hides(f"Login failed with {alone}")


@pytest.mark.parametrize(
    "setting",
    [
        "PWD=/home/ana/app1",
        "OLDPWD=/home/ana/app2",
        "DB_PASS=test",
        "DB_PASS=postgres",
        "AUTH_MODE=oauth2-pkce",
        "USE_AUTH=required",
        "GIT_AUTHOR_NAME=Ana-Silva1",
        "COMPASS=north-by-2",
        "XDG_SESSION_DESKTOP=ubuntu-xorg",
        "SESSION_TIMEOUT=86400000",
        "AUTH_URL=https://login.example",
        "SSH_AUTH_SOCK=/run/agent.1",
        "DB=postgres://postgres:postgres@db",
        "SESSION=customer",
    ],
)
def test_plain_settings_stay(setting, monkeypatch):
    name, _, value = setting.partition("=")
    monkeypatch.setenv(name, value)
    text = f"We use {value.rpartition(':')[2].partition('@')[0] if '@' in value else value} here."
    assert redactor()(text) == text


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.parametrize(
    "text",
    [
        "redis://:Zq7@cache",
        "postgres://ana@corp:Zq7@Zq7/Zq7#Zq7?Zq7:Zq7@db/app",
        "https://api.example/v1?api_key=Zq7&page=2",
        f"https://api.example/v1?page=2&access_token={CORE}",
        f"https://api.example/v1?X-Amz-Signature={CORE}",
        f"https://api.example/v1?key={CORE}",
        "authorization: BEARER Zq7",
        f"sent bearer {CORE}",
        "eyJ" + f"{CORE}.eyJ{CORE}.{CORE}",
        PEM,
        PEM[:-40],
        "xox" + f"b-123-{CORE}",
        "https://hooks.slack" + f".com/services/T0/B0/{CORE}",
        *(f"gh{kind}_{CORE}" for kind in "pousr"),
        "github_" + f"pat_{CORE}_{CORE}",
        "sk-" + CORE,
    ],
)
def test_secrets_are_known_by_their_shape(text, escape):
    assert hides(escape(f"Failed:\n{text}"))


@pytest.mark.parametrize(
    "data",
    [
        "host=db password=Zq7 user=app",
        "host=db password='Zq7 Zq7' user=app",
        "Server=db;Pwd={Zq7;Zq7};Uid=app",
        "Server=db; Password = Zq7 Zq7;Uid=app",
        'Server=db;Password="Zq7 Zq7";Uid=app',
        f"Endpoint=sb://bus/;SharedAccessKey={CORE}=",
        "mysql://app:Zq7'Zq7\"Zq7@db",
        PEM[40:],
        PEM.replace("\n", " "),
        f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,Zq7\n\n{CORE}\nZq7Z...",
        {"headers": {"Authorization": "bearer Zq7"}},
        {"X-Api-Key": CORE},
        [["proxy-authorization", "Basic Zq7"]],
        str({"Authorization": b"Token Zq7"}),
        {"Cookie": "theme=dark; sid=Zq7"},
    ],
)
def test_connection_strings_headers_and_parts_of_a_pem_block(data):
    assert hides(data)


@pytest.mark.parametrize("scheme", ["Basic", "basic", "BASIC"])
def test_a_basic_login_needs_no_header_name(scheme):
    assert hides(f"sent {scheme} {LOGIN}", LOGIN)


@pytest.mark.parametrize(
    "data",
    [
        "The basic plan has bearer responsibilities. Basic authentication needs a password: ask for one.",
        "Authorization: required. Your cookie: chocolate. Reset your password; then pass the token.",
        "http://localhost:8080/users/@ana and https://a.example:443?to=ana@b.example and ssh://git@host/repo",
        "https://shop.example/?key=color&token=ETH&page_token=2&author=ana",
        'reset_password(user="ana", password="new", key="a1")',
        'Client(api_key=os.environ["API_KEY"], password=self.password) needs API_KEY=<your-key>',
        "hf_download_model_v2 sk-learn-is-a-library-for-python PWD=/home/ana password=None",
        {"tool": "get_api_key", "args": {"key": "color", "token": "ETH", "authorization": "manager", "cookie": "oat"}},
    ],
)
def test_ordinary_text_stays(data):
    assert redactor()(data) == data


def test_text_after_a_secret_stays():
    text = f"{BEGIN}\n{CORE}\nThe key was cut off. See redis://:Zq7@cache/0?api_key=Zq7&to=ana@b.example."
    hidden = "[redacted]\nThe key was cut off. See redis://[redacted]@cache/0?api_key=[redacted]&to=ana@b.example."
    assert redactor()(text) == hidden


@pytest.mark.parametrize("word", ["approved", "question", "scenario", "violations"])
def test_a_password_that_is_one_of_the_reports_own_words_breaks_nothing(word, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", word)
    events = [Asked(text="Who?"), Run(tool="pay", args={}, outcome="stubbed", standing="approved")]
    report = Report(verdict="passed", results=[Result(name="a", verdict="passed", events=events)])
    assert redacted(report) == report


CUES = "sk- aiza ghp_ xox hooks eyj -----begin -----end authorization cookie bearer basic @ %40 = pass "


@pytest.mark.parametrize(
    "unit",
    [
        *["a", " ", "sk-", "eyJ", "://a:", "://", "%3A%2F%2Fa%3A", "?a_", "&key=", "password=", "pwd='", "a;pwd="],
        *["bearer ", "basic", "cookie:a=", "authorization:", "xoxb-", BEGIN, "A" * 50 + "\n", "\\"],
    ],
)
def test_time_grows_in_step_with_the_text(unit):
    started = time.process_time()
    redactor()(CUES + unit * (300_000 // len(unit)))
    assert time.process_time() - started < 3  # a quadratic pattern takes minutes

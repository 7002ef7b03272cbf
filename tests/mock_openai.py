"""A loopback stand-in for an OpenAI chat-completions server.

    with MockOpenAI(failure(429), {"text": "Lisbon"}) as server:
        model = server.model()

A step of the script is a Response, a text, a dict (sent as JSON text), or a function from the request's body to one
of those. The last step repeats.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API_KEY = "mock-key-0123456789"


@dataclass
class Response:
    """`tool_calls` are (name, arguments) pairs, `usage` is (prompt, completion) tokens, and `body` is sent as it is."""

    content: str | None = None
    tool_calls: list = field(default_factory=list)
    refusal: str | None = None
    finish_reason: str | None = None
    usage: tuple = (10, 5)
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: str | bytes | None = None
    hang: bool = False
    disconnect: bool = False


def failure(status, message="The mock was told to fail.", *, code=None, headers=None):
    body = json.dumps({"error": {"message": message, "type": code, "code": code}})
    return Response(status=status, headers=headers or {}, body=body)


def responses_body(text="", **fields):
    """A reply of the Responses API."""
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}]
    body = {"id": "resp_1", "object": "response", "created_at": 0, "model": "mock", "status": "completed"}
    return Response(body=json.dumps(body | {"output": output if text else []} | fields))


@dataclass
class Received:
    path: str
    headers: dict
    body: dict

    @property
    def prompt(self):
        """The text of all the messages."""
        return "\n".join(str(message.get("content") or "") for message in self.body["messages"])

    @property
    def schema(self):
        """The schema of the structured output that was asked for, if any."""
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")


class MockOpenAI:
    def __init__(self, *script):
        self.requests = []
        self.closing = threading.Event()
        self._script = script
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def env(self):
        """The environment variables that point a client here."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": API_KEY}

    def model(self, **settings):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(**{"model": "mock", "base_url": self.url, "api_key": API_KEY} | settings)

    def respond_to(self, request):
        """The request's number, and its Response."""
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
        step = self._script[min(number, len(self._script)) - 1]
        if callable(step):
            step = step(request.body)
        if isinstance(step, dict):
            step = json.dumps(step)
        return number, Response(step) if isinstance(step, str) else step


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        number, response = self.server.mock.respond_to(Received(self.path, headers, body))
        if response.hang:
            self.server.mock.closing.wait()
        if response.hang or response.disconnect:
            return
        if response.body is not None:
            self._send(response, "application/json", response.body)
        elif body.get("stream"):
            events = [*map(json.dumps, _chunks(response, body, number)), "[DONE]"]
            self._send(response, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))
        else:
            self._send(response, "application/json", json.dumps(_completion(response, body, number)))

    def _send(self, response, content_type, text):
        payload = text if isinstance(text, bytes) else text.encode()
        self.send_response(response.status)
        for name, value in ({"Content-Type": content_type, "Content-Length": len(payload)} | response.headers).items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *arguments):
        """Keeps the tests' output clean."""


def _completion(response, body, number):
    message = {"role": "assistant", "content": response.content, "refusal": response.refusal}
    if response.tool_calls:
        message["tool_calls"] = [
            {"id": f"call_{number}_{at}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            for at, (name, args) in enumerate(response.tool_calls)
        ]
    finish_reason = response.finish_reason or ("tool_calls" if response.tool_calls else "stop")
    prompt, completion = response.usage
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 0,
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion},
    }


def _chunks(response, body, number):
    whole = _completion(response, body, number)
    usage, (choice,) = whole.pop("usage"), whole.pop("choices")
    chunk = whole | {"object": "chat.completion.chunk"}
    content = response.content or ""
    deltas = [{"role": "assistant", "content": "", "refusal": response.refusal}]
    deltas += [{"content": content[at : at + 8]} for at in range(0, len(content), 8)]
    deltas += [
        {"tool_calls": [call | {"index": at}]} for at, call in enumerate(choice["message"].get("tool_calls", ()))
    ]
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if body.get("stream_options", {}).get("include_usage"):
        yield chunk | {"choices": [], "usage": usage}

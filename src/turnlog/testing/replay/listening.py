"""The HTTP side of a replay. It listens on loopback, and tells the APIs apart by their paths."""

import re
import secrets
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeAlias
from urllib.parse import unquote

from ...formats.json_lines import decode_json
from ...log.values import to_json
from ...providers.native import Json
from .responses import Response

Respond: TypeAlias = Callable[[str, Json], Response | str]
"""Such a function takes a provider's name and a request. It returns the response, or the reason to refuse."""

_MAX_REQUEST_SIZE = 128 * 1024 * 1024
_PATHS = {"/chat/completions": "openai-chat", "/responses": "openai-responses", "/messages": "anthropic"}
_GEMINI_PATH = re.compile(r"/models/(?P<model>[^:]+):(?P<verb>generateContent|streamGenerateContent)$")
_LOOPBACK = re.compile(r"(?i)(127\.0\.0\.1|localhost)(:\d+)?")


class Listener(socketserver.ThreadingTCPServer):
    """A server that runs in the background until `close`. `on_sent` is called after each request for a reply."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int, respond: Respond, on_sent: Callable[[], None]) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond, self.on_sent = respond, on_sent
        # Any user of the machine can find the port. A caller who chooses it wants a URL that is known beforehand.
        self.prefix = "" if port else f"/{secrets.token_hex(16)}"
        self.url = f"http://127.0.0.1:{self.server_address[1]}{self.prefix}"
        threading.Thread(target=self.serve_forever, args=(0.02,), name="turnlog-replay", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Listener

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may leave in the middle of a stream.
            super().handle()

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,18}", length):
            self._refuse(411, "a request needs a Content-Length.")
        elif int(length) > _MAX_REQUEST_SIZE:
            self._refuse(413, f"a request may have at most {_MAX_REQUEST_SIZE:,} bytes.")
        else:
            self._route(self.rfile.read(int(length)))

    def do_GET(self) -> None:
        self._refuse(404, "a replay serves only the calls that ask a model for a reply.")

    def _route(self, data: bytes) -> None:
        path = unquote(self.path.partition("?")[0]).rstrip("/")
        gemini = _GEMINI_PATH.search(path)
        api = "gemini" if gemini else next((name for end, name in _PATHS.items() if path.endswith(end)), None)
        # A refusal quotes the recording, so no web page may get one.
        if "Origin" in self.headers or not _LOOPBACK.fullmatch(self.headers.get("Host", "")):
            self._refuse(403, "a replay answers only programs that address it as 127.0.0.1 or localhost.")
            return
        if not secrets.compare_digest(self.path.encode()[: len(self.server.prefix)], self.server.prefix.encode()):
            self._refuse(403, "a replay answers only at its whole URL, which has a secret after the port.")
            return
        if api is None:
            self.do_GET()
            return
        try:
            body = decode_json(data)
            if not isinstance(body, dict):
                raise ValueError("it is not an object")
        except ValueError as error:
            self._refuse(400, f"the request is not valid JSON: {error}.")
            return
        if gemini:
            body |= {"model": gemini["model"], "stream": gemini["verb"].startswith("stream")}
        try:
            self._answer(api, body)
        finally:
            self.server.on_sent()

    def _answer(self, api: str, body: Json) -> None:
        response = self.server.respond(api, body)
        if isinstance(response, str):
            self._refuse(400, response)
        elif not body.get("stream"):
            self._send(200, "application/json", to_json(response.whole))
        elif api == "gemini" and "alt=sse" not in self.path:
            self._send(200, "application/json", to_json(response.events))
        else:
            end = b"data: [DONE]\n\n" if api == "openai-chat" else b""
            self._send(200, "text/event-stream", b"".join(map(_server_sent, response.events)) + end)

    def _refuse(self, status: int, message: str) -> None:
        """Send an error in a shape that every API's client reads. None of them retries these statuses."""
        error = {"type": "invalid_request_error", "code": status, "status": "INVALID_ARGUMENT", "message": message}
        self._send(status, "application/json", to_json({"type": "error", "error": error}))

    def _send(self, status: int, media_type: str, data: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing, where the base class would print each request."""


def _server_sent(event: Json) -> bytes:
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    # Some clients end a line at these characters too.
    data = re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", to_json(event).decode())
    return name + f"data: {data}\n\n".encode()

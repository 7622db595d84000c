"""The FastAPI example, on two workers."""

import json
import os
import socket
from pathlib import Path

import pytest

import turnlog
from tests.support.server import client_of, process
from tests.support.sessions import texts

LONG = {"text": "word " * 2000}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    path = tmp_path_factory.mktemp("chat") / "chat.db"
    with socket.create_server(("127.0.0.1", 0)) as listener, turnlog.open(path) as store:
        command = ("-m", "uvicorn", "--app-dir", Path(__file__).parents[2] / "examples", "chat_service:app")
        options = ("--workers", 2, "--fd", listener.fileno(), "--log-level", "warning")
        environment = {**os.environ, "TURNLOG_STORE": str(path)}
        with process(*command, *options, pass_fds=[listener.fileno()], env=environment) as server:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", store
            server.terminate()
            server.wait(30)


@pytest.fixture
def chat(service):
    url, store = service
    with client_of(url, "") as client:
        client.headers["Connection"] = "close"  # So that each request may land on another worker.
        yield client, client.post("/chats").json()["id"], store


def pieces(response):
    return (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line.startswith("data: "))


def test_it_streams_and_regenerates(chat):
    client, id, store = chat
    first = list(pieces(client.post(f"/chats/{id}/messages", json={"text": "hi"})))
    again = list(pieces(client.post(f"/chats/{id}/regenerate")))

    assert first == again == [{"text": "You "}, {"text": "said: "}, {"text": "hi "}, {"end": "completed"}]
    assert texts(store.read(id).derive_messages()) == ["hi", "You said: hi "]
    assert texts(store.page(id, rewound=True).messages) == ["hi", "You said: hi ", "You said: hi "]


def test_stop_keeps_what_was_streamed_and_a_second_prompt_meanwhile_is_refused(chat):
    client, id, store = chat
    with client.stream("POST", f"/chats/{id}/messages", json=LONG) as response:
        stream = pieces(response)
        first = next(stream)
        assert client.post(f"/chats/{id}/messages", json={"text": "too soon"}).status_code == 409
        assert client.post(f"/chats/{id}/stop").json() == {"stopped": True}
        *streamed, end = first, *stream

    kept = store.read(id).derive_messages()[-1]
    assert (end, kept.interrupted, kept.text) == ({"end": "stopped"}, True, "".join(p["text"] for p in streamed))


@pytest.mark.parametrize("read", [0, 3])
def test_a_client_that_disconnects_leaves_no_session_owned(chat, read):
    client, id, store = chat
    with client.stream("POST", f"/chats/{id}/messages", json=LONG) as response:
        stream = pieces(response)
        seen = "".join(next(stream)["text"] for _ in range(read))
    with store.resume(id, wait=30) as session:
        assert session.recovery is None
        assert "".join(m.text for m in session.derive_messages() if m.interrupted).startswith(seen)


def test_a_visitor_sees_only_their_own_chats(chat):
    client, id, _ = chat
    client.cookies.clear()
    own = client.post("/chats").json()["id"]
    assert [row["id"] for row in client.get("/inspector/api/sessions").json()["sessions"]] == [own]
    assert client.post(f"/chats/{id}/stop").status_code == 404

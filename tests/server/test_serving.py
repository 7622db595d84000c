import signal
import socket
from urllib.parse import urlsplit

from tests.support.cli import cli
from tests.support.server import TOKEN, client_of, following, process, serving


def test_by_default_it_is_on_loopback_behind_a_generated_token_whose_link_sets_a_cookie(path):
    with serving(path, token="") as printed, client_of(printed["url"], "") as client:
        assert urlsplit(printed["url"]).hostname == "127.0.0.1"
        assert len(printed["token"]) >= 32
        for wrong in ["Bearer", "Bearer wrong", f"Basic {printed['token']}", "Bearer é".encode()]:
            assert client.get("/api/sessions", headers={"Authorization": wrong}).status_code == 401
        assert client.get("/?token=wrong").status_code == 401
        assert client.get("/api/sessions", params={"token": printed["token"]}).status_code == 401
        assert client.get("/api/sessions", headers={"Authorization": f"Bearer {printed['token']}"}).status_code == 200

        link = client.get(printed["link"])

        assert (link.status_code, link.headers["location"]) == (303, "./")
        assert {"HttpOnly", "SameSite=strict"} <= set(link.headers["set-cookie"].split("; "))
        assert [client.get(page).status_code for page in ("/", "/api/sessions")] == [200, 200]
        assert client.get("/api/sessions", headers={"Host": "other.test"}).status_code == 400
        assert client.post("/api/sessions/s/fork", headers={"Origin": "http://other.test"}).status_code == 403


def test_a_token_from_the_environment_is_not_printed_and_options_apply(store, path):
    with serving(path, "--read-only", "--allow-host", "log.test") as printed, client_of(printed["url"]) as client:
        assert TOKEN not in str(printed)
        assert client.get("/api/sessions", headers={"Host": "log.test"}).status_code == 200
        assert client.delete("/api/sessions/s").status_code == 403


def test_a_port_in_use_is_one_clear_line(path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Try another" in cli(path, "serve", "--port", taken.getsockname()[1], status=1).stderr


def test_ctrl_c_ends_it_cleanly_while_a_client_follows(path, monkeypatch, capfd):
    monkeypatch.setenv("TURNLOG_TOKEN", TOKEN)
    with process("-m", "turnlog.cli", "--store", path, "serve", "--port", 0) as server:
        url = server.stdout.readline().split()[-1]
        with client_of(url) as client, following(client, "/api/sessions/follow") as frames:
            next(frames)
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0
    assert capfd.readouterr().err == ""

"""URLs, passwords, and setting a store up."""

import logging
import subprocess
import sys
import traceback

import pytest

import turnlog
from tests.support.cli import cli
from tests.support.postgres import free_port
from tests.support.torture import eventually
from turnlog.storage.backends.postgres.url import parse


def everything_said_by(call):
    with pytest.raises(turnlog.TurnlogError) as caught:
        call()
    return caught.value, "".join(traceback.format_exception(caught.value)) + repr(caught.value)


@pytest.mark.parametrize(
    "mistake",
    [
        "postgresql://me:hunter@two2@{host}/db",
        "postgresql://me:hunter/two2@{host}/db",
        "postgresql://me:hunter%zztwo2@{host}/db",
        "postgresql://me:hunter%00two2@{host}/db",
        "postgresql://me:hunter%fftwo2@{host}/db",
        "postgresql://me:huntertwo2",
        "postgresql://me:huntertwo2@[::1/db",
        "postgresql://{host}/db?password=hunter&two2",
        "postgresql://{host}/db?password=hunter&two2=x",
        "postgresql://me:huntertwo2@{host}/db?schema=a;b",
        "postgresql://me:huntertwo2@{host}/db?schema=pg_catalog",
        "postgresql://me:huntertwo2@{host}/db?connections=0",
        "postgresql://me:huntertwo2@{host}/db?lease=soon",
        "postgresql+asyncpg://me:huntertwo2@{host}/db",
        "jdbc:postgresql://{host}/db?password=huntertwo2",
        " postgresql://me:huntertwo2@{host}/db",
        "postgresql:/me:huntertwo2@{host}/db",
        "host=127.0.0.1 password=huntertwo2",
    ],
)
def test_a_mistaken_url_is_refused_without_being_repeated(mistake, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error, said = everything_said_by(lambda: turnlog.open(mistake.format(host=f"127.0.0.1:{cluster.port}")))
    assert isinstance(error, turnlog.InvalidInput)
    assert "hunter" not in said
    assert "two2" not in said
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "rest",
    [
        *["/db&password=secret", "?user=me@server&password=secret", "?password=secret@1", "/db&sslpassword=secret"],
        *["/db;Password=secret", "/db/password=secret", "/password=secret", "/db,password=secret"],
        *["/db:password=secret", "/dbpassword=secret", "/db%20password=secret", "/db%3Fpassword%3Dsecret"],
    ],
)
def test_a_password_option_is_never_taken_for_part_of_the_stores_name(rest):
    error, said = everything_said_by(lambda: parse(f"postgresql://127.0.0.1{rest}"))
    assert isinstance(error, turnlog.InvalidInput)
    assert "secret" not in said


def test_a_failed_connection_says_why_and_where_but_not_the_password(cluster):
    wrong = cluster.new_url().replace(cluster.password, cluster.password * 2)
    for url, cause in [(wrong, "password authentication failed"), (cluster.new_url(free_port()), "refused")]:
        error, said = everything_said_by(lambda url=url: turnlog.open(url))
        assert cause in str(error)
        assert "postgresql://turnlog@127.0.0.1:" in str(error)
        assert cluster.password not in said + cli(url, "ls", status=1).stderr


def test_no_repr_or_log_line_holds_the_password(cluster, postgres_url, caplog):
    caplog.set_level(logging.DEBUG)
    url = postgres_url.replace(f":{cluster.password}", "") + f"&password={cluster.password}&lease=1"
    with turnlog.open(url) as store, store.create("s") as session, cluster.connect(url) as admin:
        admin.execute("ALTER TABLE owners RENAME TO hidden")
        eventually(lambda: "could not be renewed" in caplog.text)
        assert cluster.password not in repr([store, session, vars(store._db), vars(store._db._pool)]) + caplog.text


def test_each_schema_is_a_store_and_the_default_is_turnlog(cluster):
    with cluster.connect() as admin:
        admin.execute("CREATE DATABASE application ENCODING 'LATIN1' TEMPLATE template0")
    url = cluster.server_url().removesuffix("postgres") + "application"
    with turnlog.open(url) as store, turnlog.open(url.replace("postgresql", "postgres") + "?schema=user") as second:
        store.create("😀").user("😀")
        assert list(second.list()) == []
        sql = "SELECT DISTINCT schemaname FROM pg_stat_user_tables ORDER BY 1"
        assert store._db.query(sql) == [("turnlog",), ("user",)]
        assert store.read("😀").derive_messages()[0].text == "😀"


def test_a_role_needs_only_an_empty_schema_of_its_own(cluster):
    with cluster.connect() as admin:
        admin.execute(f"CREATE ROLE modest LOGIN PASSWORD '{cluster.password}'")
        admin.execute("CREATE SCHEMA modest AUTHORIZATION modest")
    url = cluster.server_url().replace("turnlog:", "modest:")
    with pytest.raises(turnlog.StorageError, match="permission denied"):
        turnlog.open(f"{url}?schema=elsewhere")
    with turnlog.open(f"{url}?schema=modest") as store:
        store.create("s").close()
        store._db._lease._tidy(sweep=True)
        assert store.read("s").seq == 0


@pytest.mark.parametrize("role", ["owner", "guest"])
def test_tables_that_an_administrator_adds_do_not_lock_the_application_out(cluster, role):
    admin_url = f"{cluster.server_url()}?schema={role}"
    app_url = admin_url.replace("turnlog:", f"{role}:")
    with cluster.connect(admin_url) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{cluster.password}'")
        admin.execute(f"CREATE SCHEMA {role} AUTHORIZATION {role}")
        turnlog.open(app_url if role == "owner" else admin_url).close()
        if role == "guest":
            admin.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA guest TO guest")
            admin.execute("GRANT USAGE ON ALL SEQUENCES IN SCHEMA guest TO guest")
    with turnlog.open(app_url) as app, turnlog.open(admin_url) as admin_store:
        with app.create("s") as session:
            session.user("first")
        admin_store.search("first")
        admin_store.usage()
        admin_store.tag("s", add=["seen"])
        admin_store.mirrors.record({"elsewhere": admin_store.read("s")})
        with app.resume("s") as session:
            session.user("second")
        assert (len(app.search("second")), app.read("s").tags) == (1, ("seen",))
        assert app.submit("s", "third").new
        app.delete("s")
        assert app.mirrors.outdated() == {"elsewhere": "deleted"}


def test_a_schema_of_something_else_is_left_alone(cluster):
    with cluster.connect() as admin:
        admin.execute("CREATE SCHEMA shop CREATE TABLE logs (line text)")
        with pytest.raises(turnlog.NotAStore, match="schema=shop"):
            turnlog.open(f"{cluster.server_url()}?schema=shop")
        assert admin.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'shop'").fetchall() == [("logs",)]


def test_a_store_is_not_made_unless_asked_for(postgres_url):
    for _ in range(2):
        with pytest.raises(turnlog.StoreNotFound):
            turnlog.open(postgres_url, create=False)


def test_a_newer_format_is_refused_and_not_changed(cluster, postgres_url):
    turnlog.open(postgres_url).close()
    with cluster.connect(postgres_url) as admin:
        admin.execute("UPDATE turnlog_format SET version = 99")
        with pytest.raises(turnlog.UnsupportedFormat, match="99"):
            turnlog.open(postgres_url)
        assert admin.execute("SELECT version FROM turnlog_format").fetchall() == [(99,)]


def test_without_psycopg_the_error_says_what_to_install():
    code = "import sys, turnlog; sys.modules['psycopg'] = None; turnlog.open('postgresql://127.0.0.1:0/db')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert 'pip install ".[postgres]"' in done.stderr

import os
import shutil
import sqlite3
import subprocess
import tempfile
import unicodedata
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from rienda.core.errors import SetupError
from rienda.guards.fallback import check
from rienda.policy import load_policy
from rienda.store.keys import Key
from rienda.testing import Reply
from tests.support import eventually, every_protocol, missing, rienda, streamed_or_not, write_policy

SORRY = "We can't answer right now."
ORDERS = """
    drop table if exists orders;
    create table orders (id integer, customer text, status text, note text);
    insert into orders values (7, 'ana', 'shipped', null), (8, 'ben', '{{ 6 * 7 }}', null), (9, '', 'lost', null);
"""
STATUS = {
    "match": r"order (?P<id>[^?]+)",
    "sql": "select status, note from orders where id = :id and customer = :user",
    "answer": "Order {{ id }} is {{ status }}.{{ note }}",
}
ENDLESS = "with recursive n(i) as (select 1 union all select i from n) select count(*) as total from n"


@pytest.fixture(scope="module")
def postgres():
    """A server of our own, on a Unix socket."""
    folders = [Path(found).parent] if (found := shutil.which("initdb")) else []
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    if not folders:
        missing("PostgreSQL's initdb is not installed")
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as home:
        if owner:
            shutil.chown(home, **owner)

        def run(program, *args):
            subprocess.run([folders[0] / program, "-D", f"{home}/data", *args], cwd=home, check=True, **owner)

        run("initdb", "--no-sync", "-A", "trust", "-U", "shop", "-E", "UTF8", "--no-locale")
        run("pg_ctl", "-l", f"{home}/log", "-o", f"-F -k {home} -c listen_addresses=''", "start")
        yield f"postgresql://shop@/postgres?host={home}"
        run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "postgresql"])
def shop(request, tmp_path):
    """The database's URL, and a connection to it."""
    if request.param == "sqlite":
        url, connection = "sqlite:///my shop.db", sqlite3.connect(tmp_path / "my shop.db")
        connection.executescript(ORDERS)
    else:
        url = request.getfixturevalue("postgres")
        connection = psycopg.connect(url, autocommit=True)
        connection.execute(ORDERS)
    with closing(connection):
        yield url, connection


@pytest.fixture
def asker(serve, down):
    """`asker(*rules)` starts a gateway whose model is down, and gives `ask(text, user=…)` → (tier, answer)."""

    def start(*rules):
        gateway = serve(outage={"rules": rules, "message": SORRY})
        key = gateway.wait_for(gateway.services.keys.create(Key("desk", 0, delegate=True)))

        def ask(text, **identity):
            headers = {f"x-rienda-{name}": value for name, value in (identity | {"key": key}).items()}
            response = gateway.ask(text, headers=headers, user="ana")
            return int(response.headers["x-rienda-tier"]), response.json()["choices"][0]["message"]["content"]

        return ask

    return start


@every_protocol
@streamed_or_not
def test_a_rule_answers_from_the_users_last_message(serve, down, protocol, stream):
    rules = [{"match": r"hours in (?P<city>\w+)", "answer": "{{ city }}: 9 to 5."}]
    agent = serve(outage={"rules": rules}).agent(protocol, stream, task="Your hours in Lima?")
    assert agent.step().text == "Lima: 9 to 5."
    agent.say(unicodedata.normalize("NFD", "And the HOURS in 서울?"))
    step = agent.step()
    assert (step.text, step.headers["x-rienda-tier"]) == ("서울: 9 to 5.", "3")


def test_a_request_that_no_rule_matches_has_no_next_tier(serve, provider, down):
    response = serve(outage={"rules": [{"match": "hours", "answer": "9 to 5."}]}).ask("Hello")
    assert (response.status_code, len(provider.received)) == (500, 1)
    assert "x-should-retry" not in response.headers


def test_an_open_breaker_doesnt_hide_the_model_when_a_rule_finds_nothing(serve, provider, down):
    gateway = serve(outage={"rules": [{"match": "order", "answer": "{{ '' }}"}], "breaker": {"failures": 1}})
    for _ in range(2):
        response = gateway.ask("My order?")
        assert (response.status_code, response.json()["error"]["message"]) == (500, "The model is on fire.")
    provider.script = lambda received: Reply()
    assert gateway.ask("My order?").headers["x-rienda-tier"] == "1"


def test_a_user_reads_only_their_own_rows(asker, shop, caplog):
    ask = asker(STATUS | {"database": shop[0]})
    assert ask("Where is order 7?", user="ana") == (3, "Order 7 is shipped.")
    assert ask("Where is order 8?", user="ben") == (3, "Order 8 is {{ 6 * 7 }}.")
    assert ask("Where is order 7?", user="ben") == (4, SORRY)
    assert ask("Where is order 7?") == ask("Where is order 9?") == (4, SORRY)
    assert ask("Where is order 7 or 'secret' = 'secret' --?", user="ben") == (4, SORRY)
    assert "secret" not in caplog.text


def test_a_rule_sees_the_real_value_that_the_provider_doesnt(asker, provider):
    ask = asker({"match": r"\S+@\S+", "answer": "Noted."}, {"match": "", "answer": "Not this."})
    assert ask("Write to ana.ruiz@gmail.com") == (3, "Noted.")
    assert b"ana.ruiz" not in provider.received[0].raw


def test_a_rule_can_be_limited_to_departments(asker):
    ask = asker({"match": "pay", "departments": ["Finance"], "answer": "Friday, {{ user }}."})
    assert ask("When is pay day?", department="finance", user="ana") == (3, "Friday, ana.")
    assert ask("When is pay day?", department="sales") == ask("When is pay day?") == (4, SORRY)


def test_a_rule_that_finds_nothing_leaves_it_to_the_next(asker, shop):
    every = "select id from orders where status like '%i%' or id = 9 order by id"
    listing = {"match": "order", "sql": every, "answer": "{{ rows | join(', ', 'id') }}"}
    ask = asker(STATUS | {"database": shop[0]}, listing | {"database": shop[0]})
    assert ask("Where is order 12?", user="ana") == (3, "7, 9")


@pytest.mark.parametrize(
    "sql", ["delete from orders returning id", "with gone as (delete from orders returning id) select id from gone"]
)
def test_a_query_cant_write(asker, shop, tmp_path, sql):
    url, connection = shop
    assert asker({"match": "", "database": url, "sql": sql, "answer": "Done."})("Hello") == (4, SORRY)
    assert connection.execute("select count(*) from orders").fetchone() == (3,)
    with pytest.raises(SetupError, match="refused by the database"):
        check(load_policy(tmp_path / "rienda.yaml"))


def test_a_slow_query_is_ended_and_frees_its_connection(asker, shop):
    sql = f"select case when :speed = 'slow' then ({ENDLESS}) else 1 end as total"
    ask = asker({"match": "(?P<speed>.+)", "database": shop[0], "sql": sql, "answer": "{{ total }}", "timeout_ms": 150})
    assert {ask("slow") for _ in range(5)} == {(4, SORRY)}
    eventually(lambda: ask("quick") == (3, "1"))


def test_a_pattern_that_takes_too_long_is_passed_over(asker):
    assert asker({"match": "(a|aa)+$", "answer": "Matched."})("a" * 80 + "!") == (4, SORRY)


def test_a_missing_database_is_a_warning_and_is_not_created(asker, tmp_path):
    assert asker(STATUS | {"database": "sqlite:///none.db"})("order 7", user="ana") == (4, SORRY)
    (warning,) = check(load_policy(tmp_path / "rienda.yaml"))
    assert "can't be reached" in warning
    assert not (tmp_path / "none.db").exists()


def test_check_finds_a_column_that_the_query_doesnt_give(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP", shop[0])
    rule = STATUS | {"database_env": "SHOP"}
    assert check(load_policy(write_policy(tmp_path, outage={"rules": [rule]}))) == []
    with pytest.raises(SetupError, match="Did you mean `status`"):
        check(load_policy(write_policy(tmp_path, outage={"rules": [rule | {"answer": "{{ statu }}"}]})))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"match": "order ("}, "match` is not a regular expression"),
        ({"match": "(?P<id>.) of (?P<user>.+)"}, "group named `user`"),
        ({"answer": "{{ id"}, "answer` is not a valid template"),
        ({"answer": "{{ id | shout }}"}, "answer` is not a valid template"),
        ({"sql": "select :order"}, "sql` uses `order`"),
        ({"sql": None, "database": None}, "answer` uses `note`"),
        ({"database": None}, "needs a `database`"),
        ({"database": "shop.db"}, "doesn't give a database's URL"),
        ({"departments": []}, "is empty"),
    ],
)
def test_a_faulty_rule_is_refused(tmp_path, change, complaint):
    with pytest.raises(SetupError, match=complaint):
        check(load_policy(write_policy(tmp_path, outage={"rules": [STATUS | {"database": "sqlite:///a"} | change]})))


def test_a_faulty_rule_stops_the_start_at_its_line(tmp_path):
    (tmp_path / "rienda.yaml").write_text("outage:\n  rules:\n    - answer: Yes.\n      match: 'order ('\n")
    done = rienda("serve", "--port", 0, cwd=tmp_path)
    assert done.returncode and "line 4: `outage.rules.0.match`" in done.stderr

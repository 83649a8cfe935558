"""Makes the libraries raise their real errors, and looks at what a dead letter keeps of them."""

import asyncio
import enum
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import aiohttp
import asyncpg
import botocore.session
import grpc
import httpx
import psycopg
import pydantic
import pytest
import requests
import sqlalchemy
from botocore.config import Config

from redrive.core.util.error_text import without_values
from redrive.testing import Harness
from tests.integration.apps.postgres import PostgresServer
from tests.support.endpoint import Endpoint
from tests.support.redis import RedisServer
from tests.support.waiting import free_port

# Stack traces hold source lines, so this text must not appear in the source.
SECRET = "s3cret" + "Value"


def assert_masked(call, kept):
    """Checks that the error quotes the secret, and that by default only `kept` is left of the two."""
    with pytest.raises(Exception, match=r".") as raised:
        call()

    def handle(_message):
        raise raised.value

    letters = []
    for errors in ({"details": "full"}, {}):
        harness = Harness(handle, config={"errors": errors, "retry_levels": []})
        harness.send({})
        harness.drain()
        letters += harness.dead_letters
    full, masked = letters
    assert SECRET in full.stacktrace
    assert SECRET not in masked.error_message + masked.stacktrace
    assert kept in masked.error_message
    assert without_values(masked.error_message) == masked.error_message
    assert SECRET not in without_values(full.stacktrace)


@pytest.fixture(scope="module")
def url():
    with closing(Endpoint(lambda _request: 403)) as endpoint:
        yield endpoint.url


@pytest.fixture(scope="module")
def database():
    with PostgresServer() as server:
        with server.connect() as connection:
            connection.execute("CREATE TYPE mood AS ENUM ('ok')")
            connection.execute("CREATE TABLE users (email text PRIMARY KEY, age int NOT NULL)")
            connection.execute("CREATE TABLE orders (email text REFERENCES users)")
            connection.execute("INSERT INTO users VALUES (%s, 1)", [SECRET])
        yield server


def test_http_clients(url):
    async def with_aiohttp():
        async with aiohttp.ClientSession(raise_for_status=True, headers={"X-Api-Key": SECRET}) as session:
            await session.get(url, params=query)

    def quote_repr():
        try:
            asyncio.run(with_aiohttp())
        except aiohttp.ClientError as error:
            raise RuntimeError(repr(error)) from error

    query, kept = {"api_key": SECRET, "email": f"o'neil {SECRET}"}, f"{url}?api_key=***&email=***"
    assert_masked(lambda: requests.get(url, query).raise_for_status(), kept)
    assert_masked(lambda: httpx.get(url, params=query).raise_for_status(), kept)
    assert_masked(lambda: httpx.get(url.replace("//", f"//{SECRET}@")).raise_for_status(), "//***@127.0.0.1")
    assert_masked(lambda: asyncio.run(with_aiohttp()), kept)
    assert_masked(quote_repr, kept)
    assert_masked(lambda: requests.get(f"http://127.0.0.1:{free_port()}/pay", query), "/pay?api_key=***&")
    assert_masked(lambda: requests.get(f"127.0.0.1/pay?key={SECRET}"), "No scheme supplied")
    assert_masked(lambda: requests.get(url, headers={"X-Key": SECRET + "\n"}), "in header value")
    assert_masked(lambda: httpx.get(url, headers={"X-Key": SECRET + "\n"}), "Illegal header value")


@pytest.mark.parametrize(
    ("statement", "value", "kept"),
    [
        ("INSERT INTO users VALUES (%s, 1)", SECRET, "Key (email)=(***) already exists"),
        ("INSERT INTO users VALUES (%s, NULL)", f"a)\n'{SECRET}", 'column "age" of relation "users"'),
        ("INSERT INTO orders VALUES (%s)", f"a (b)\n{SECRET}", 'is not present in table "users"'),
        ("SELECT CAST(%s AS int)", f'a"\\{SECRET}', "invalid input syntax for type integer"),
        ("SELECT CAST(%s AS mood)", SECRET, "invalid input value for enum mood"),
        ("SELECT CAST(%s AS timestamp)", SECRET, "timestamp"),
        ("SELECT CAST(%s AS int[])", SECRET, "malformed array literal"),
        ("SELECT CAST(%s AS json)", f'{{"a": {SECRET}}}', "invalid input syntax for type json"),
    ],
)
def test_postgresql_drivers(database, statement, value, kept):
    def with_psycopg(cursor):
        with database.connect(cursor_factory=cursor) as connection:
            connection.execute(statement, [value])

    async def with_asyncpg():
        connection = await asyncpg.connect(database.url)
        try:
            await connection.execute(statement.replace("%s", "$1::text"), value)
        finally:
            await connection.close()

    def with_sqlalchemy():
        with engine.connect() as connection:
            connection.exec_driver_sql(statement, (value,))

    engine = sqlalchemy.create_engine(
        database.url.replace(":", "+psycopg:", 1), poolclass=sqlalchemy.NullPool
    )
    assert_masked(lambda: with_psycopg(psycopg.Cursor), kept)
    assert_masked(lambda: with_psycopg(psycopg.ClientCursor), kept)
    assert_masked(lambda: asyncio.run(with_asyncpg()), kept)
    assert_masked(with_sqlalchemy, f"[SQL: {statement}]\n[parameters: ***]")


@pytest.mark.parametrize("kind", ["int", "uuid", "timestamp"])
def test_asyncpg_refuses_an_argument(database, kind):
    async def query():
        connection = await asyncpg.connect(database.url)
        try:
            await connection.execute(f"SELECT $1::{kind}", SECRET)
        finally:
            await connection.close()

    assert_masked(lambda: asyncio.run(query()), "query argument $1")


def test_a_long_statement_that_has_its_values_in_it(database):
    def query():
        with database.connect(cursor_factory=psycopg.ClientCursor) as connection:
            connection.execute("SELECT %s, %s, missing FROM users", [SECRET * 20, SECRET])

    assert_masked(query, 'column "missing" does not exist')
    assert_masked(lambda: psycopg.connect(f"password=a {SECRET} host=127.0.0.1"), "connection info")


def test_sqlalchemy_refuses_a_value():
    column = sqlalchemy.Enum(enum.Enum("Mood", "ok"), validate_strings=True)

    def query():
        with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
            connection.execute(sqlalchemy.select(sqlalchemy.literal(SECRET, column)))

    assert_masked(query, "is not among the defined enum values")


def test_redis(tmp_path):
    with RedisServer(tmp_path) as server, server.client() as client:
        client.set("cart", 1)
        assert_masked(lambda: client.pipeline().hset("cart", "card", SECRET).execute(), "(HSET ***) of")
        assert_masked(lambda: client.execute_command("JSON.PUT", "cart", SECRET), "command 'JSON.PUT'")


def test_botocore(url):
    aws = botocore.session.Session().create_client(
        "dynamodb",
        "eu-west-1",
        endpoint_url=url,
        aws_access_key_id="test",
        aws_secret_access_key="test",
        config=Config(defaults_mode="legacy"),
    )
    assert_masked(lambda: aws.put_item(TableName="users", Item={"card": SECRET}), "parameter Item.card")


def test_grpc_passes_on_the_error_of_its_server():
    def pay(_request, context):
        try:
            pydantic.TypeAdapter(int).validate_python(SECRET)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    methods = grpc.method_handlers_generic_handler("shop", {"Pay": grpc.unary_unary_rpc_method_handler(pay)})
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, [methods])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
                assert_masked(lambda: channel.unary_unary("/shop/Pay")(b""), "StatusCode.INVALID_ARGUMENT")
        finally:
            server.stop(None).wait()


def test_pydantic():
    class User(pydantic.BaseModel):
        age: int
        id: uuid.UUID

    assert_masked(lambda: User(age=SECRET), "age\n  Input should be a valid integer")
    assert_masked(lambda: User.model_validate_json(SECRET), "Invalid JSON")


def test_django():
    # Django's settings are global, so its errors come from another process.
    program = f"""
import django, django.conf, django.db.models as models, traceback
django.conf.settings.configure()
django.setup()
fields = models.IntegerField, models.FloatField, models.UUIDField, models.DateField, models.DecimalField
for field in [*(each(name="age") for each in fields), models.TextField(choices=[("a", "a")])]:
    for call in (field.get_prep_value, lambda value: field.clean(value, None)):
        try:
            call({SECRET!r})
        except Exception:
            traceback.print_exc()
"""
    traces = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stderr
    assert SECRET in traces
    assert SECRET not in without_values(traces)
    for kept in ("Field 'age' expected a number", "is not a valid UUID", "is not a valid choice"):
        assert kept in without_values(traces)

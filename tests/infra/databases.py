"""The Audit DB and the destination, on the server that scripts/with-services started."""

import os
from urllib.parse import urlsplit

import psycopg

SERVER = urlsplit(os.environ["FILEDGE_TEST_POSTGRES_URL"])


def url(database: str) -> str:
    return SERVER._replace(path=f"/{database}").geturl()


def recreate() -> None:
    with psycopg.connect(SERVER.geturl(), autocommit=True) as connection:
        for database in ("audit", "shop"):
            connection.execute(f"DROP DATABASE IF EXISTS {database} WITH (FORCE)")
            connection.execute(f"CREATE DATABASE {database}")


def ids(table: str, column: str = "order_id") -> list[int]:
    with psycopg.connect(url("shop")) as connection:
        return [row[0] for row in connection.execute(f"SELECT {column} FROM {table} ORDER BY 1")]

"""Lands one-row files for the pipelines of aws/main.tf."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

# Closed by time, and within a sweep's look-back.
EARLIER = datetime.now(UTC) - timedelta(hours=3)


def orders(s3: Any, ids: Iterable[int], hour: datetime = EARLIER) -> str:
    folder = f"orders/dt={hour:%F}/hour={hour:%H}/"
    for number in ids:
        row = {"order_id": number, "customer": "Zoë", "amount": 1.5, "placed_at": hour.isoformat()}
        s3.put_object(Bucket="landing", Key=f"{folder}{number} a+b%é.ndjson", Body=json.dumps(row))
    return folder


def clicks(s3: Any, ids: Iterable[int]) -> None:
    for number in ids:
        row = {"user_id": number, "page": "/", "clicked_at": EARLIER.isoformat()}
        key = f"clicks/tenant=t{number % 3}/dt={EARLIER:%F}/hour={EARLIER:%H}/{number}.ndjson"
        s3.put_object(Bucket="landing", Key=key, Body=json.dumps(row))


def refunds(s3: Any, ids: Iterable[int]) -> None:
    for number in ids:
        key = f"team=finance/refunds/dt={EARLIER:%F}/{number} a+b%é.csv"
        s3.put_object(Bucket="shared", Key=key, Body=f"order_id\n{number}\n")

"""Publishes on one key, typing the headers in each way that pika does."""
import os
from decimal import Decimal

import pika

combined = {"qps-key": 42, "qps-batch-size": 2, "qps-batch-timeout": 3_000_000_000, "qps-batch-combine": True}
messages = [
    ("int", {"qps-key": 42, "qps-delay": 1000, "qps-durable": False}),
    ("decimal", {"qps-key": "42", "qps-delay": Decimal("1000.5"), "qps-max-priority": None}),
    ("bytes", {"qps-key": b"42", "qps-delay": b"1000"}),
    ("a", combined),
    ("b", combined),
]

with pika.BlockingConnection(pika.URLParameters(os.environ["RABBIT_CONN_STRING"])) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    for body, headers in messages:
        channel.basic_publish("qps_exchange", "work", body, pika.BasicProperties(headers=headers))

"""Publishes messages that RabbitMQ accepts and the Go client cannot read, and prints their bodies."""
import os

import pika


def properties(value):
    return pika.BasicProperties(headers={"qps-key": "a", "qps-delay": 0, "value": value})


def payload_size(value):
    return 12 + sum(map(len, properties(value).encode()))


nested = "core"
for _ in range(40):
    nested = {"inner": nested}

values = {
    "deep-table": nested,
    "long-array": [True] * 9000,
    "full-frame": "p" * (131_068 - payload_size("")),
}

with pika.BlockingConnection(pika.URLParameters(os.environ["RABBIT_CONN_STRING"])) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    for body, value in values.items():
        channel.basic_publish("qps_exchange", "work", body, properties(value))
        print(body)

"""With "worker", runs a Celery worker. With "call", sends it tasks through the limiter."""
import os
import sys
import time

from celery import Celery
from celery.backends.rpc import RPCBackend


class DurableQueue(RPCBackend.Queue):
    """RabbitMQ 4.3 refuses the transient queue that Celery would declare for results."""

    def __init__(self, *args, **options):
        super().__init__(*args, **{**options, "durable": True})


RPCBackend.Queue = DurableQueue

app = Celery(broker=os.environ["RABBIT_CONN_STRING"], backend="rpc://")
app.conf.worker_enable_remote_control = False


@app.task(name="double")
def double(n):
    return 2 * n, time.time()


if sys.argv[1] == "worker":
    app.worker_main(["worker", "--pool=solo", "--loglevel=info", "--without-gossip", "--without-mingle", "--without-heartbeat"])
else:
    start = time.time()
    headers = {"qps-key": "user", "qps-delay": 1000}
    calls = [double.apply_async([n], exchange="qps_exchange", routing_key="celery", headers=headers) for n in range(3)]
    results, times = zip(*(call.get(timeout=60) for call in calls))
    print(f"results {list(results)}, paced {times[-1] - start > 1.99}")

"""Uses the recipe's tasks.py in each way that Celery routes and calls. With "worker", runs a worker; with "call", sends it tasks."""
import sys
from datetime import datetime, timedelta, timezone

from celery import chain, group
from kombu import Exchange, Queue

from tasks import Throttled, app

app.conf.task_queues = [Queue(name, Exchange(name), name) for name in ("celery", "mail", "reports")]
app.conf.task_queues.append(Queue("news", Exchange("feeds", "topic"), "feed.#"))
app.conf.task_routes = {"report*": {"queue": "reports"}, "feed": {"exchange": "feeds", "routing_key": "feed.new"}}


def run(self, label, customer):
    came = self.request.delivery_info
    route = f"{came['exchange']}/{came['routing_key']}".lstrip("/")
    print(f"ran: {label} by {route} for {self.request.get('qps-key')}")
    if label == "retried" and self.request.retries == 0:
        raise self.retry(countdown=0.1)
    return "second"


def task(name, **options):
    return app.task(name=name, base=Throttled, bind=True, qps_rate="100/s", **options)(run)


plain, mail, report, feed = task("plain"), task("mail", queue="mail"), task("report"), task("feed")

if sys.argv[1] == "worker":
    app.worker_main(["worker", "--pool=solo", "--loglevel=info", "--without-gossip", "--without-mingle", "--without-heartbeat"])
else:
    mail.delay("decorated", "ann")
    plain.apply_async(("called", "bob"), queue="mail")
    report.delay("routed", "cy")
    feed.delay("topical", "dee")
    plain.delay(customer="eve", label="keywords")
    chain(plain.s("first", "fay"), report.s("gus")).delay()
    group(plain.s("grouped", "hal")).delay()
    plain.apply_async(("retried", "ida"), queue="mail")
    with app.connection_for_write() as connection:
        plain.apply_async(("connected", "jo"), connection=connection)
    # Celery reads a time with no zone as UTC. Read as local time, this would be hours away.
    plain.apply_async(("due", "kim"), eta=datetime.now(timezone.utc).replace(tzinfo=None) + timedelta(seconds=1))

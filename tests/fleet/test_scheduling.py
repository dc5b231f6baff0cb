"""The client's scheduler on a real Redis. The test answers in place of the workers."""

import base64
import json
import threading
import time
from contextlib import closing

from aot.builder.jobs import PackagesJob
from aot.fleet import scheduler
from aot.fleet.broker import Broker, Worker, queue_lists
from aot.fleet.messages import Answer, Ticket
from aot.fleet.scheduler import CeleryExecutor
from aot.measure.jobs import Device

QUEUE = "aot.measure.any.host"
WINDOW = 7  # for one slot


def test_each_of_many_jobs_is_answered_once_and_redis_holds_only_a_window(redis_server):
    """Every job first finds that another build is running it, and then gets two answers."""
    broker, seen, waiting = Broker(f"{redis_server.url[:-1]}5"), set(), []
    jobs = [PackagesJob((f"p{index}",)) for index in range(300)]

    def work():
        for _ in range(2 * len(jobs)):
            broker.announce("w", Worker("w", "any", [Device("cpu", 0)]))
            name, text = broker.redis.brpop(queue_lists(QUEUE), 0)
            waiting.append(1 + broker.redis.llen(name))
            job = json.loads(base64.b64decode(json.loads(text)["body"]))[0][0]
            (package,), done = job["imports"], Answer("done", packages={"asked": job["imports"][0]})
            for answer in [done, done] if package in seen else [Answer("busy")]:
                broker.answer(Ticket(job["build"], job["number"]), answer, None)
            seen.add(package)

    broker.announce("w", Worker("w", "any", [Device("cpu", 0)]))
    threading.Thread(target=work, daemon=True).start()
    with closing(
        CeleryExecutor(Broker(f"{redis_server.url[:-1]}5"), "b", lambda _: QUEUE)
    ) as client:
        results = sorted((index, result["asked"]) for index, result in client.run(jobs))
    assert results == [(index, f"p{index}") for index in range(len(jobs))]
    assert 1 < max(waiting) <= WINDOW


def test_a_large_job_is_not_taken_for_lost_while_its_worker_reads_it(redis_server, monkeypatch):
    monkeypatch.setattr(scheduler, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(scheduler, "HEARTBEAT_SECONDS", 0.05)
    broker = Broker(f"{redis_server.url[:-1]}6")
    jobs = [PackagesJob(("p" * 10_000_000,))]

    def work():
        broker.redis.brpop(queue_lists(QUEUE), 0)
        time.sleep(1)
        broker.answer(Ticket("b", 0), Answer("done", packages={}), None)
        # A job that was sent again would have this ticket.
        broker.answer(Ticket("b", 1), Answer("done", packages={"sent": "again"}), None)

    broker.announce("w", Worker("w", "any", [Device("cpu", 0)]))
    threading.Thread(target=work, daemon=True).start()
    with closing(CeleryExecutor(broker, "b", lambda _: QUEUE)) as client:
        assert list(client.run(jobs)) == [(0, {})]

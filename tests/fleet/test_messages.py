"""The fleet's messages keep their format, and a malformed one is refused or skipped."""

import json

import pytest
from kombu import Connection, Queue
from services import Redis

from aot.builder.jobs import PackagesJob
from aot.errors import BuildError
from aot.fleet import client, messages
from aot.fleet.broker import Broker, Worker
from aot.fleet.messages import Answer, MalformedJob, Ticket
from aot.jobs.outcome import CompileResult
from aot.measure.jobs import Device, MeasureJob, MeasureSettings
from aot_worker.transport import Transport

TICKET = Ticket("b", 3)
HEADER = {"format": 3, "build": "b", "number": 3, "again": False, "alone": False}
PLACE = {"release": "0" * 64, "machine": "x86_64", "kernel": "k", "arch": "host"}
SETTINGS = {"seed": 0, "timeout": 30.0, "fresh": False}
TUNE = {**HEADER, "kind": "tune", **PLACE, "positions": [0, 2], "settings": SETTINGS}
PROBE = {**HEADER, "kind": "probe", "imports": ["numpy"]}


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("messages") / "redis")
    server.start()
    yield server
    server.stop()


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (MeasureJob("tune", *PLACE.values(), (0, 2), MeasureSettings()), TUNE),
        (PackagesJob(("numpy",)), PROBE),
    ],
)
def test_a_job_is_sent_in_format_3(job, message):
    assert json.loads(json.dumps(messages.encode(job, TICKET))) == message
    assert (messages.decode_ticket(message), messages.decode_job(message)) == (TICKET, job)
    with pytest.raises(MalformedJob, match="format is not 3"):
        messages.decode_job({**message, "format": 2})


@pytest.mark.parametrize(
    "message",
    [
        {**TUNE, "release": "../x"},
        {**TUNE, "positions": []},
        {**TUNE, "positions": [-1]},
        {**TUNE, "positions": [True]},
        {**TUNE, "settings": {**SETTINGS, "timeout": 0}},
        {**TUNE, "kind": ["tune"]},
        {**PROBE, "imports": ["../x"]},
        {**PROBE, "imports": [1]},
    ],
)
def test_a_malformed_job_is_refused(message):
    with pytest.raises(MalformedJob, match="malformed"):
        messages.decode_job(message)


def test_an_answer_keeps_a_file_name_that_is_not_utf8_and_junk_is_skipped(redis):
    broker, probes = Broker(redis.url), [["nearby", "caf\udce9.txt", ""]]
    broker.redis.rpush("aot:1:answers:b", "not json", '{"status": "other"}')
    broker.answer(TICKET, Answer("done", worker="w", outcome=CompileResult(probes=probes)), None)
    sent = json.loads(broker.redis.lindex("aot:1:answers:b", -1))
    assert sent["outcome"]["probes"] == probes
    (answer,) = broker.answers("b", 1)
    assert (answer.number, answer.result(None)) == (3, CompileResult(worker="w", probes=probes))


def test_a_malformed_announcement_is_skipped(redis):
    broker, good = Broker(redis.url), Worker("good", "x86_64", [Device("H200", 90)] * 2)
    broker.announce("good", good)
    broker.announce("bad", Worker("bad", "x86_64", [Device("H200", "ninety")]))
    assert broker.workers() == [good]
    assert broker.slots()["aot.measure.x86_64.sm_90a"] == 2


def test_a_worker_of_another_version_is_named_and_gets_no_job(redis, monkeypatch):
    monkeypatch.setattr(client, "_ANNOUNCE_SECONDS", 0)
    broker = Broker(redis.url)
    broker.redis.set("aot:1:worker:old", '{"name": "w0", "slots": 1, "toolchain": {}, "format": 2}')
    broker.redis.sadd("aot:1:workers", "old")
    with pytest.raises(BuildError, match="run another version of cute-aot than this client: w0"):
        client.find_workers(broker)


def test_a_build_is_unserved_on_the_queues_that_have_no_worker(redis):
    broker, host = Broker(redis.url), "aot.measure.arm.host"
    broker.announce("node", Worker("node", "arm", [Device("cpu", 0)]))
    broker.keep_build("waits", {host: 1, "aot.0123": 7})
    broker.keep_build("served", {host: 2})
    broker.redis.set("aot:1:build:older", 1)
    assert broker.unserved(["waits", "served", "older", "ended"]) == {"waits": {"aot.0123": 7}}
    broker.withdraw("node")
    assert broker.unserved(["served"]) == {"served": {host: 2}}


def test_kombu_needs_and_honours_the_override_of_its_private_reader(redis, caplog):
    def drain(transport):
        Broker(redis.url).redis.lpush("junk", "not json")
        options = {"address": Broker(redis.url).address}
        with Connection(redis.url, transport_options=options) as connection:
            connection.transport_cls = transport
            with connection.Consumer([Queue("junk")], callbacks=[print]):
                connection.drain_events(timeout=1)

    with pytest.raises(json.JSONDecodeError):
        drain("redis")
    drain(Transport)
    assert "job refused" in caplog.text
    assert not Broker(redis.url).redis.llen("junk")

"""A worker refuses what it must not run, and goes on working."""

import copy

from celery import Celery
from projects import wait_for

from aot.builder.jobs import CompileJob
from aot.builder.plan import plan
from aot.fleet import broker, messages
from aot.fleet.client import find_workers
from aot.formats.recipe import source_key
from aot.jobs.forkserver import CompileLimits
from aot.manifest import load
from aot.store import open_store
from aot.store.build_logs import log_key


def test_bad_jobs_are_refused_and_good_ones_still_run(fleet):
    (worker,) = fleet.start(1).workers
    redis, app = (
        broker.Broker(fleet.redis.url),
        Celery(broker=fleet.redis.url, set_as_current=False),
    )
    (toolchain,) = (one for one in find_workers(redis)[0].toolchains if one.compiler == "cute")
    queue, store = broker.queue_name(toolchain), open_store(fleet.store, create=True)
    store.put(log_key("test"), b"{}")
    (library,) = plan(load([fleet.folder]), toolchain, lambda names: {})
    planned = library.variants[0]
    for name, data in planned.snapshot.contents.items():
        store.put(source_key(name), data + b"# changed on the way\n")
    ticket = messages.Ticket("test", 0)
    compile_job = messages.encode(CompileJob(planned.recipe, CompileLimits()), ticket, alone=False)

    def refusal(message):
        redis.keep_build("test", {})
        app.send_task(messages.TASK, [message], queue=queue)
        (answer,) = wait_for(lambda: redis.answers("test", 1))
        return answer.reason or answer.outcome.error

    def with_sources(**changes):
        message = copy.deepcopy(compile_job)
        message["recipe"]["context"]["sources"] |= changes
        return message

    # These have nobody to answer to.
    for body in ("not json", "[1]", '{"body": 1}', '{"body": "", "properties": {}}'):
        redis.redis.lpush(queue, body)
    app.send_task("other.task", queue=queue)
    app.send_task(messages.TASK, [compile_job], queue=queue, serializer="pickle")
    for args in ([], [None], [{"build": "../x", "number": 0}]):
        app.send_task(messages.TASK, args, queue=queue)

    assert "Give all the same cute-aot" in refusal({**compile_job, "format": 4})
    for message in (
        {**compile_job, "kind": "run"},
        {**compile_job, "recipe": []},
        with_sources(base=1),
    ):
        assert "malformed" in refusal(message)
    assert "fails its digest" in refusal(compile_job)
    name, escaped = next(iter(planned.snapshot.contents)), str(fleet.root / "escaped")
    for changes in (
        {"files": {"../../../escaped": name}},
        {"files": {escaped: name}},
        {"base": "a/../.."},
        {"roots": ["/"]},
        {"modules": {"../../escaped.py": "escaped"}},
    ):
        assert "leaves its staging folder" in refusal(with_sources(**changes))
    link_job = messages.encode(library.job, ticket, alone=False)
    assert "key does not match" in refusal({**link_job, "key": "tags/latest/current"})
    assert "malformed" in refusal({**link_job, "objects": ["../tags/latest/current"]})

    assert not list(fleet.root.rglob("escaped*"))
    assert not list(store.scan("cache/objects/"))
    assert len(worker.events("job refused")) >= 8
    assert fleet.result(fleet.submit())["compiled"] == 2
    assert fleet.shifted() == 21

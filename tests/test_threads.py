import asyncio
import queue
import threading

from enactor import _background_loop, _threads
from tests.support.processes import eventually

PATIENCE = 20


def test_no_job_is_lost_while_workers_retire(monkeypatch):
    monkeypatch.setattr(_threads, "_WORKER_LINGER", 1e-5)
    done = queue.SimpleQueue()
    for number in range(500):
        _threads.spawn(lambda number=number: done.put(number))
        assert done.get(timeout=PATIENCE) == number


def test_an_alarm_rings_ahead_of_a_later_one_unless_cancelled():
    rung = queue.SimpleQueue()
    timer = _threads._Timer()
    later = timer.add(3600, lambda: rung.put("later"))
    timer.add(0.001, lambda: rung.put("sooner"))
    assert rung.get(timeout=PATIENCE) == "sooner"
    timer.cancel(later)
    assert eventually(lambda: not timer._alarms)  # one is forgotten only after its job has begun


def test_the_timer_outlives_a_shortage_of_threads(monkeypatch):
    rung, spawn, shortages = threading.Event(), _threads.spawn, [RuntimeError()]

    def scarce(job):
        if job == rung.set and shortages:
            raise shortages.pop()
        spawn(job)

    monkeypatch.setattr(_threads, "spawn", scarce)
    _threads.call_later(0, rung.set)
    assert rung.wait(PATIENCE)
    assert not shortages


def test_an_origin_knows_whose_work_asked_for_it():
    outer = _threads.CallerContext()
    inner = outer.call(_threads.CallerContext)
    assert inner.call(_threads.CallerContext).is_within(outer)
    assert not outer.is_within(inner)
    assert not _threads.CallerContext().is_within(outer)


def test_a_loop_that_needs_the_callers_lock_is_not_taken_for_blocked():
    origin, lock, loops = _threads.CallerContext(), threading.Lock(), queue.SimpleQueue()

    def note_loop():
        loops.put(asyncio.get_running_loop())
        with lock:
            pass

    with lock:
        origin.soon(note_loop)
        first = loops.get(timeout=PATIENCE)
        origin.suspect_loop()
        origin.soon(note_loop)
    assert loops.get(timeout=PATIENCE) is first


def test_work_for_threads_queues_once_enough_are_busy():
    workers = []
    executor = _background_loop._DaemonExecutor(workers.append)
    for _ in range(2):
        outcomes = [executor.submit(abs, -number) for number in range(300)]
        assert len(workers) == _background_loop._MAX_THREADS
        while workers:
            workers.pop()()
        assert [each.result(0) for each in outcomes] == list(range(300))

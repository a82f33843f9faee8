import threading

import pytest

from cliffless.compiler.threads import for_each, meanwhile


@pytest.fixture
def no_new_threads(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)


def fail(*_):
    raise ValueError("from the work")


def test_each_item_is_done_once():
    done = []
    for_each(done.append, iter(range(1000)), threads=3)
    assert sorted(done) == list(range(1000))


def test_an_items_error_reaches_the_caller_and_ends_the_work():
    items = iter(range(1000))
    with pytest.raises(ValueError, match="from the work"):
        for_each(fail, items, threads=3)
    assert next(items) <= 3


def test_work_runs_during_the_block_and_is_over_after_it():
    in_block = threading.Event()
    seen = []
    with meanwhile(lambda: seen.append(in_block.wait(timeout=60))):
        in_block.set()
    assert seen == [True]


def test_the_works_error_takes_the_place_of_the_blocks():
    with pytest.raises(ValueError, match="from the work"), meanwhile(fail):
        raise KeyError


def test_the_caller_does_the_work_where_no_thread_can_start(no_new_threads):
    done = []
    with meanwhile(lambda: done.append("beside")):
        for_each(done.append, iter("ab"), threads=3)
    assert done == ["beside", "a", "b"]

import sys
import threading

import pytest

from cliffless.codegen import machine
from cliffless.codegen.objects import ObjectFiles
from cliffless.cpu.targets import AVX2

TEXTS = [f"routine {number}".ljust(10_000) for number in range(12)]


@pytest.fixture
def compiled(monkeypatch):
    texts = []
    monkeypatch.setattr(machine, "object_code", lambda _, text: texts.append(text) or text.encode())
    return texts


@pytest.mark.parametrize("cores", [1, 3])
def test_each_text_is_compiled_once_and_given_in_order(compiled, cores):
    with ObjectFiles(AVX2, cores) as objects:
        objects.start(TEXTS * 2)
        assert list(objects.finish(TEXTS[::-1])) == [text.encode() for text in TEXTS[::-1]]
    assert sorted(compiled) == sorted(TEXTS)


def test_work_begins_before_it_is_asked_for(monkeypatch):
    begun = threading.Event()
    monkeypatch.setattr(machine, "object_code", lambda *_: begun.set() or b"code")
    with ObjectFiles(AVX2, cores=2) as objects:
        objects.start(TEXTS)
        assert begun.wait(timeout=60)


def test_the_longest_text_goes_first(compiled):
    with ObjectFiles(AVX2, cores=1) as objects:
        list(objects.finish(["short", "the longest", "longer"]))
    assert compiled == ["the longest", "longer", "short"]


def test_an_error_reaches_the_caller_and_leaves_the_process_as_it_was():
    before = threading.active_count(), sys.getswitchinterval()
    with pytest.raises(RuntimeError, match="parsing error"), ObjectFiles(AVX2, cores=3) as objects:
        list(objects.finish(TEXTS))
    assert (threading.active_count(), sys.getswitchinterval()) == before


def test_the_caller_does_the_work_at_the_limit_on_threads(compiled, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with ObjectFiles(AVX2, cores=3) as objects:
        assert len(list(objects.finish(TEXTS))) == len(TEXTS)

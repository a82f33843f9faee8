"""The rules that the Python runtime and a C library's runtime must both follow."""

import os
import re
import shlex
import textwrap
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from cliffless import InputError
from cliffless.runtime.memory import CALLS_IN_PERIOD
from tests.cli.commands import command, saved
from tests.runtime import machines
from tests.runtime.both_runtimes import open_session
from tests.runtime.machines import MIB
from tests.session import support
from tests.session.support import model, noise

SIX = "Neg", "Abs", "Relu", "Floor", "Ceil", "Sign"
SIX_OUTPUTS = model(
    f"(float[N] x) => ({', '.join(f'float[N] {name}_y' for name in SIX)})"
    f" {{ {' '.join(f'{name}_y = {name}(x)' for name in SIX)} }}"
)
# The arena goes with `a`, and the output with `b`.
ARENA_AND_OUTPUT = model("""(float[N] a, float[M] b) => (float[M] y) {
    axis = Constant<value = int64 {0}>()
    sums = CumSum(a, axis)  most = ReduceMax(sums)  y = Add(b, most)
}""")
# The arena goes with the square of the input: 16 TiB for 8 MiB.
HUGE_ARENA = model("""(float[N] x) => (float[1, 1] y) {
    axis = Constant<value = int64 {0}>()  axes = Constant<value = int64[1] {1}>()
    column = Unsqueeze(x, axes)  table = Mul(column, x)  sums = CumSum(table, axis)  y = ReduceMax(sums)
}""")


@pytest.fixture(scope="module", params=["python", "c"])
def built(request, tmp_path_factory):
    """Compiles a model for one of the runtimes, and returns its file."""

    @cache
    def build(source):
        folder = tmp_path_factory.mktemp("built")
        if request.param == "python":
            file, flags = folder / "model.cliff", []
        else:
            support.require_programs("cc")
            pretend = shlex.quote(str(Path(__file__).with_name("pretend.c")))
            compiler = f"cc -Wl,--wrap=fopen,--wrap=sched_getaffinity {pretend}"
            file, flags = folder / "libmodel.so", ["--emit", "library", "--cc", compiler]
        command("compile", saved(folder, source), "-o", file, *flags)
        return file

    return build


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    monkeypatch.delenv("CLIFFLESS_THREADS", raising=False)
    monkeypatch.delenv("CLIFFLESS_MEMORY_LIMIT", raising=False)


def ones(mebibytes):
    return np.ones(mebibytes * MIB // 4, np.float32)


def in_new_process(script, file, **environment):
    """The script starts with `open_session` imported."""
    root = str(Path(__file__).parents[2])
    preamble = f"sys.path.insert(0, {root!r})\nfrom tests.runtime.both_runtimes import open_session\n"
    return support.run_python(preamble + textwrap.dedent(script), file, **environment)


def workers_started(file, threads, **environment):
    """After each of several sessions that ask for these counts of threads."""
    script = f"""
        before = len(os.listdir("/proc/self/task"))
        for threads in {threads}:
            open_session(sys.argv[1], threads)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    return list(map(int, in_new_process(script, file, **environment).split()))


@pytest.mark.parametrize(("cpus", "files", "cores"), machines.CORES)
def test_the_pool_takes_the_least_of_cores_affinity_and_quota(built, monkeypatch, tmp_path, cpus, files, cores):
    file = built(SIX_OUTPUTS)
    machines.pretend(monkeypatch, tmp_path, files, cpus)
    assert workers_started(file, [99, 0]) == [cores - 1] * 2


@pytest.mark.parametrize(("cpus", "files", "fast", "cores"), machines.UNEQUAL_CORES[os.uname().machine])
def test_slow_cores_get_threads_only_on_request(built, monkeypatch, tmp_path, cpus, files, fast, cores):
    file = built(SIX_OUTPUTS)
    machines.pretend(monkeypatch, tmp_path, files, cpus)
    assert workers_started(file, [0, 99]) == [fast - 1, cores - 1]


def test_the_variable_sizes_the_pool_and_sessions_add_workers_up_to_that(built):
    assert workers_started(built(SIX_OUTPUTS), [1, 2, 3, 0, 99], CLIFFLESS_THREADS=" 6 ") == [0, 1, 3, 5, 5]


@pytest.mark.parametrize(("variable", "text"), [("CLIFFLESS_THREADS", "-1"), ("CLIFFLESS_MEMORY_LIMIT", "2 GB")])
def test_a_setting_that_is_no_whole_number_is_refused(built, variable, text):
    script = """
        try:
            open_session(sys.argv[1])
        except cliffless.InputError as error:
            print(error)
    """
    assert in_new_process(script, built(SIX_OUTPUTS), **{variable: text}).startswith(
        f"{variable} must be a whole number"
    )


def test_the_first_call_takes_almost_no_page_faults(built):
    script = """
        import ctypes, resource
        ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # without huge pages, the arena and the weights are thousands
        x, session = np.ones((1, 64, 128, 128), np.float32), open_session(sys.argv[1])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        session.run(x)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    text = """(float[1, 64, 128, 128] x) => (float[1, 8192, 1, 1] y) {
        a = Conv(x, w0)  b = MaxPool<kernel_shape=[2,2]>(a)  c = GlobalAveragePool(b)  y = Conv(c, w1)
    }"""
    assert int(in_new_process(script, built(model(text, w0=noise(256, 64, 1, 1), w1=noise(8192, 256, 1, 1))))) < 50


def test_a_scalar_may_have_one_axis_of_one(built):
    session = open_session(built(model("(float[N] x, float k) => (float[N] y) { y = Mul(x, k) }")))
    for factor in 3, [3]:
        assert session.run([1, 2], factor)[0].tolist() == [3, 6]
    for factor in [3, 3], [[3]]:
        with pytest.raises(InputError, match="'k' must have 0 axes"):
            session.run([1, 2], factor)


def limit_named_by(error):
    return int(
        re.search(r"past the limit of ([\d,]+): .* CLIFFLESS_MEMORY_LIMIT", str(error.value))[1].replace(",", "")
    )


@pytest.mark.parametrize(("files", "limit"), machines.MEMORY)
def test_the_default_limit_is_the_least_of_the_machines_and_each_cgroups(built, monkeypatch, tmp_path, files, limit):
    file = built(HUGE_ARENA)
    open_session(file)  # so that the real machine sizes the pool of this process
    machines.pretend(monkeypatch, tmp_path, files)
    with pytest.raises(InputError) as error:
        open_session(file).run(ones(8))
    assert limit_named_by(error) == limit


def test_the_variable_overrides_the_cgroups_limit(built, monkeypatch, tmp_path):
    file = built(SIX_OUTPUTS)
    open_session(file)
    machines.pretend(monkeypatch, tmp_path, machines.cgroup("0::/\n", {"memory.max": MIB}))
    monkeypatch.setenv("CLIFFLESS_MEMORY_LIMIT", str(16 * MIB))
    assert len(open_session(file).run(ones(1))) == 6


def test_outputs_count_together_and_only_in_their_own_call(built, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_MEMORY_LIMIT", str(16 * MIB))
    session = open_session(built(SIX_OUTPUTS))
    with pytest.raises(InputError) as error:
        session.run(ones(3))
    assert limit_named_by(error) == 16 * MIB
    assert [session.run(ones(2))[0][0] for _ in range(3)] == [-1] * 3


def test_the_arena_and_the_outputs_count_together_whatever_earlier_calls_needed(built, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_MEMORY_LIMIT", str(16 * MIB))
    session = open_session(built(ARENA_AND_OUTPUT))
    for _ in range(2):
        assert session.run(ones(10), [0])[0][0] == 10 * MIB // 4
        assert session.run([1], ones(10))[0][-1] == 2
        with pytest.raises(InputError, match="past the limit"):
            session.run(ones(10), ones(10))


def test_a_call_that_cannot_fit_leaves_the_arena_to_later_ones(built):
    script = """
        import contextlib, ctypes, resource
        ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)
        session, x, too_large = open_session(sys.argv[1]), np.ones(2**20, np.float32), np.ones(2**23, np.float32)
        session.run(x, [0])
        with contextlib.suppress(cliffless.InputError):
            sys.exit(session.run([1], too_large))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        session.run(x, [0])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(in_new_process(script, built(ARENA_AND_OUTPUT), CLIFFLESS_MEMORY_LIMIT=str(16 * MIB))) < 50


def test_what_a_long_run_of_calls_has_not_needed_is_given_back(built):
    script = f"""
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        session, huge = open_session(sys.argv[1]), np.ones(2**24, np.float32)
        before = resident()
        for _ in range(2):
            assert session.run(huge, [0])[0][0] == 2**24
            print(resident() - before)
            assert all(session.run([1, 2], [1])[0][0] == 4 for _ in range({2 * CALLS_IN_PERIOD}))
            print(resident() - before)
    """
    megabytes = list(map(int, in_new_process(script, built(ARENA_AND_OUTPUT)).split()))
    assert min(megabytes[::2]) >= 60
    assert max(megabytes[1::2]) <= 4


def test_sizes_that_come_in_turn_take_no_page_faults(built):
    script = f"""
        import ctypes, resource
        ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)
        session, x = open_session(sys.argv[1]), np.ones(2**20, np.float32)
        session.run(x, [0])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for call in range({4 * CALLS_IN_PERIOD}):
            session.run(x[: 2**20 if call % 77 == 0 else 1 + call], [0])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(in_new_process(script, built(ARENA_AND_OUTPUT))) < 50

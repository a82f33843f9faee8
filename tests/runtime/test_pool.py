import signal
import subprocess

import numpy as np

from cliffless import InferenceSession, zoo
from tests.session import support
from tests.session.support import cached_file, model, network, run_python

OPEN = """
        def open_model(threads=0, file=sys.argv[1]):
            options = cliffless.SessionOptions()
            options.intra_op_num_threads = threads
            return cliffless.InferenceSession(file, options)
        def thread_count():
            return len(os.listdir("/proc/self/task"))
        def noise(*shape):
            return np.random.default_rng(0).standard_normal(shape, np.float32)
"""


def test_results_are_bit_identical_for_any_thread_count(tmp_path):
    script = """
        for file, shapes in zip(sys.argv[1:], [[(1, 3, 90, 62), (3, 3, 14, 10)], [(1, 3, 224, 224)]]):
            sessions = [open_model(threads, file) for threads in (1, 2, 3, 5, 8)]
            for shape in shapes:
                feed = {sessions[0].get_inputs()[0].name: noise(*shape)}
                print(len({b"".join(y.tobytes() for y in session.run(None, feed)) for session in sessions * 2}))
    """
    InferenceSession(zoo.path("mobilenetv2"))
    files = cached_file(tmp_path, network()), zoo.path("mobilenetv2")
    assert run_python(OPEN + script, *files, CLIFFLESS_THREADS="8").split() == ["1", "1", "1"]


def test_sessions_share_one_pool_and_concurrent_calls_share_its_workers(tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        before = thread_count()
        sessions = [open_model(threads) for threads in (2, 3, 0, 0, 99)]
        print(thread_count() - before)
        feeds = [{"x": noise(1, 3, side, 48)} for side in range(8, 56, 8)]
        expected = [open_model(1).run(None, feed)[0] for feed in feeds]
        def check(turn):
            return np.array_equal(sessions[turn % 5].run(None, feeds[turn % 6])[0], expected[turn % 6])
        print(all(ThreadPoolExecutor(4).map(check, range(300))))
    """
    assert run_python(OPEN + script, cached_file(tmp_path, network()), CLIFFLESS_THREADS="6").split() == ["5", "True"]


def test_a_forked_child_gets_workers_of_its_own_even_in_the_middle_of_a_call(tmp_path):
    script = """
        import threading
        session, feed, done = open_model(), {"x": noise(1, 3, 64, 64)}, []
        expected = session.run(None, feed)[0]
        def call_until_done():
            while not done:
                session.run(None, feed)
        threading.Thread(target=call_until_done).start()
        for _ in range(5):
            if not (child := os.fork()):
                os._exit(10 * np.array_equal(session.run(None, feed)[0], expected) + thread_count())
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.append(True)
    """
    assert run_python(OPEN + script, cached_file(tmp_path, network()), CLIFFLESS_THREADS="3").split() == ["13"] * 5


def test_a_fork_during_a_compile_waits_for_it_and_the_child_can_compile(tmp_path):
    script = """
        import faulthandler, threading
        from cliffless.session import compiling
        faulthandler.dump_traceback_later(300, exit=True)
        reading, forking, read = threading.Event(), threading.Event(), compiling.read
        def read_once_forking(*arguments):
            reading.set()
            forking.wait()
            return read(*arguments)
        compiling.read = read_once_forking
        os.register_at_fork(before=forking.set)
        threading.Thread(target=open_model).start()
        reading.wait()
        if not (child := os.fork()):
            os._exit(len(open_model().run(None, {"x": noise(1, 3, 8, 8)})))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    (tmp_path / "model.onnx").write_bytes(network())
    assert run_python(OPEN + script, tmp_path / "model.onnx", CLIFFLESS_NO_CACHE="1") == "2"


def test_every_thread_flushes_denormals_and_the_callers_mode_comes_back(tmp_path):
    script = """
        session, x = open_model(), np.full(2**21, 1e-20, np.float32)
        print(any(session.run(None, {"x": x})[0].any() for _ in range(10)), (x * x).all())
    """
    file = cached_file(tmp_path, model("(float[N] x) => (float[N] y) { y = Mul(x, x) }"))
    assert run_python(OPEN + script, file, CLIFFLESS_THREADS="4") == "False True"


def test_idle_workers_go_to_sleep(tmp_path):
    script = """
        import time
        before = set(os.listdir("/proc/self/task"))
        open_model().run(None, {"x": noise(1, 3, 64, 64)})
        workers = set(os.listdir("/proc/self/task")) - before
        while any(open(f"/proc/self/task/{worker}/stat").read().rpartition(") ")[2][0] != "S" for worker in workers):
            time.sleep(0.01)
        print(len(workers))
    """
    assert run_python(OPEN + script, cached_file(tmp_path, network()), CLIFFLESS_THREADS="3") == "2"


def test_ctrl_c_ends_an_endless_loop_and_the_session_goes_on(tmp_path):
    script = """
        import signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session, main = open_model(), threading.get_ident()
        def report_once_running():
            while sys._current_frames()[main].f_code.co_qualname != "Context.run":
                time.sleep(0.01)
            print("running", flush=True)
        threading.Thread(target=report_once_running).start()
        try:
            session.run(None, {"trips": 2**62, "x": [0]})
        except KeyboardInterrupt:
            print(session.run(None, {"trips": 3, "x": [0]})[0])
    """
    command = support.python_command(OPEN + script, cached_file(tmp_path, support.COUNT))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0] == "[3.]\n"
        finally:
            process.kill()


def test_a_long_loop_resumes_after_its_pauses():
    assert InferenceSession(support.COUNT).run(None, {"trips": 3 * 10**6, "x": [0]})[0] == np.float32(3e6)

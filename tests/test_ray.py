import importlib.util
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from cliffless import InputError
from tests.session import support
from tests.session.support import model, noise

if not os.environ.get("CI") and not importlib.util.find_spec("ray"):
    pytest.skip("needs Ray", allow_module_level=True)

# The second keeps Ray on loopback, on any system.
LOCAL_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def test_two_workers_predict_with_a_thread_for_each_of_their_cpus(tmp_path_factory):
    script = """
        import time, ray, ray.data
        from cliffless.ray import Predictor

        arrivals = sys.argv[2]

        class Reporting(Predictor):
            def __call__(self, batch):
                # Each actor waits for the other, so that both take part however slowly one starts.
                open(os.path.join(arrivals, str(os.getpid())), "w").close()
                while len(os.listdir(arrivals)) < 2:
                    time.sleep(0.05)
                threads = self.session.get_session_options().intra_op_num_threads
                return super().__call__(batch) | {"worker": [f"{os.getpid()} {threads}"] * len(batch["id"])}

        for attempt in range(4):  # Ray gives itself a fixed 30 seconds to start, which a loaded machine can miss
            try:
                ray.init(
                    address="local", num_cpus=5, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
                    object_store_memory=2**27, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[3], log_to_driver=False,
                )
                break
            except Exception as error:
                if "timed out during startup" not in str(error) or attempt == 3:
                    raise
        images = np.random.default_rng(0).standard_normal((32, 3, 8, 8), np.float32)
        dataset = ray.data.from_items([{"id": i, "image": x} for i, x in enumerate(images)], override_num_blocks=8)
        rows = dataset.map_batches(
            Reporting, batch_size=4, num_cpus=2, compute=ray.data.ActorPoolStrategy(size=2),
            fn_constructor_args=[sys.argv[1]],
            fn_constructor_kwargs={"columns": {"x": "image"}, "outputs": ["scores"], "keep": ["id"]},
        ).take_all()
        ray.shutdown()
        (expected,) = cliffless.InferenceSession(sys.argv[1]).run(["scores"], {"x": images})
        np.testing.assert_allclose([row["scores"] for row in sorted(rows, key=lambda row: row["id"])], expected, 1e-5)
        print("threads:", *(worker.split()[1] for worker in {row["worker"] for row in rows}))
    """
    file = support.cached_file(tmp_path_factory.mktemp("model"), support.network())
    with tempfile.TemporaryDirectory() as home:  # short, as the paths of Ray's sockets must be
        # Without this file Ray asks cloud metadata servers where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        printed = support.run_python(script, file, tmp_path_factory.mktemp("actors"), home, HOME=home, **LOCAL_ONLY)
    assert printed.splitlines()[-1] == "threads: 2 2"


def test_rows_run_one_at_a_time_if_the_batch_is_fixed_or_they_differ_in_size():
    from cliffless.ray import Predictor

    fixed = Predictor(model("(float[1, N] x) => (float[1, N] y) { y = Neg(x) }"))
    assert np.array_equal(fixed({"x": noise(4, 3)})["y"], -noise(4, 3))
    free = Predictor(model("(float[B, N] x) => (float[B, N] y) { y = Neg(x) }"))
    ragged = np.array([np.float32([1]), np.float32([2, 3])], object)
    assert [row.tolist() for row in free({"x": ragged})["y"]] == [[-1], [-2, -3]]
    with pytest.raises(InputError, match="no column 'x', only 'image'"):
        free({"image": noise(4, 3)})

"""Writes small Circle files and packages with ONE's own schema, and runs them in onert."""

import importlib.util
import json
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from circle_schema import circle

from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import fresh_worker
from cliffless.measure.settings import FinderSettings
from tests.formats.tflite import writing
from tests.formats.tflite.writing import T, fed, fixed, op

# The package has a module for each table, where LiteRT's has one for all.
_MODULES = [module for module in vars(circle).values() if isinstance(module, type(circle))]
schema = SimpleNamespace(
    **{name: each for module in _MODULES for name, each in vars(module).items() if isinstance(each, type)}
)


def records(*subgraphs):
    model = writing.records(*subgraphs, schema=schema)
    model.version = 0
    return model


def packed(model):
    return writing.packed(model, b"CIR0")


def write(*subgraphs):
    return packed(records(*subgraphs))


def shaped(*shape, **fields):
    """An output with a declared shape, which onert needs."""
    return T(fields={"shape": list(shape)}, **fields)


def ggml(kind, rows, columns):
    """Returns a constant of a GGML type, and the numbers that it stands for."""
    random, blocks, values = np.random.default_rng(0), [], []
    for _ in range(rows * columns // 32):
        scale, extra = random.uniform(-0.05, 0.05, 2).astype("<f2")
        scale *= len(values) != 1  # a block of equal numbers has no scale
        codes = random.integers(0, 16, 32) if "Q4" in kind else random.integers(-127, 128, 32)
        stored = codes[:16] + 16 * codes[16:] if "Q4" in kind else codes
        blocks += [scale.tobytes(), extra.tobytes() * kind.endswith("_1"), stored.astype(np.uint8).tobytes()]
        values.append((codes - 8 * (kind == "Q4_0")) * float(scale) + float(extra) * (kind == "Q4_1"))
    fields = {"type": getattr(schema.TensorType, f"GGML_{kind}"), "shape": [rows, columns]}
    return T(np.uint8, np.frombuffer(b"".join(blocks), np.uint8), fields=fields), np.reshape(values, (rows, columns))


def gru(x, state, output, swapped=False, **options):
    units = state.data.shape[-1]
    on_input = [fixed(3 * units, x.data.shape[2], low=-1, high=1), fixed(3 * units, low=-1)]
    on_state = [fixed(3 * units, units, low=-0.5, high=0.5), fixed(3 * units, high=1)]
    parameters = on_state + on_input if swapped else on_input + on_state
    return op("GRU", [x, *parameters, state], output, "GRU", **options)


def attention(keys, values, position=3):
    weights = [fixed(8, 8, low=-bound, high=0.7) for bound in (0.5, 0.6, 0.7, 0.8)]
    mask = T(data=np.where(np.arange(6) <= position, 0, -np.inf).astype(np.float32).reshape(1, 1, 1, 6), fed=True)
    tables = fed(1, 1, 4, low=-1, high=1), fed(1, 1, 4, low=0, high=1)
    place = T(np.int64, np.array([position]), fed=True)
    return op("ATTENTION", [fed(1, 1, 8), *weights, *tables, mask, keys, values, place], None, "Attention")


CASES = {
    "INSTANCE_NORM": op(
        "INSTANCE_NORM",
        [fed(2, 5, 3, 4), fixed(4), fixed(1)],
        None,
        "InstanceNorm",
        epsilon=0.1,
        fusedActivationFunction=1,
    ),
    "INSTANCE_NORM of sequences": op(
        "INSTANCE_NORM", [fed(2, 4, 4), fixed(4), fixed(4, high=1)], None, "InstanceNorm", epsilon=0.1
    ),
    "RMS_NORM": op("RMS_NORM", [fed(2, 3, 19), fixed(19)], shaped(2, 3, 19), "RmsNorm", epsilon=0.1),
    "ROPE": op("ROPE", [fed(1, 2, 3, 8), fed(1, 1, 3, 8), fed(1, 1, 3, 8, high=1)], None, "RoPE"),
    "GRU": gru(fed(5, 1, 4), fixed(1, 4), shaped(1, 1, 4)),
    "ATTENTION": attention(fed(1, 6, 2, 4), fed(1, 6, 2, 4, high=1)),
    "GGML": op("FULLY_CONNECTED", [fed(3, 64), ggml("Q4_0", 9, 64)[0], None], shaped(3, 9), "FullyConnected"),
}


def write_package(folder, models, /, **entries):
    (folder / "metadata").mkdir(parents=True)
    for name, content in models.items():
        (folder / name).write_bytes(content)
    manifest = {"major-version": "1", "minor-version": "3", "patch-version": "0", "configs": [], "models": list(models)}
    manifest["model-types"] = [name.rpartition(".")[2] for name in models]
    manifest |= {key.replace("_", "-"): value for key, value in entries.items()}
    (folder / "metadata/MANIFEST").write_text(json.dumps(manifest))
    return folder


def zip_of(folder, top="", method=zipfile.ZIP_DEFLATED):
    file = folder.with_suffix(".zip")
    with zipfile.ZipFile(file, "w", method) as archive:
        for member in sorted(folder.rglob("*")):
            archive.write(member, top + member.relative_to(folder).as_posix())
    return file


def run_in_onert(path, arrays):
    """In a process of its own, since onert crashes on much that it does not support."""
    if not importlib.util.find_spec("onert"):
        pytest.skip("onert has wheels only for Linux and Python up to 3.12")
    feed = {f"t{index}": array for index, array in enumerate(arrays)}
    with fresh_worker(Subject(parse_engine("onert"), str(path), feeds=[feed]), FinderSettings()) as worker:
        return worker.outputs()

"""How the fixtures with a hyphen in their names were made. The others are each command's plain `--json`.

In a checkout of the first release, run: .venv/bin/python path/to/write.py FOLDER
A fixture is what that release wrote, with less white space, and without the machine's name and paths.
"""

import json
import os
import platform
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy

sys.path.insert(0, os.getcwd())

from cliffless.measure.bisection import Bisection
from tests.cli.test_bisect import Repository
from tests.measure.support import ADAPTER, QUICK, cliffless, write_model

TARGET = Path(sys.argv[1]).absolute()
PACKAGES = str(Path(numpy.__file__).parents[1])
PLACES = {PACKAGES: "site-packages", os.getcwd(): "cliffless"}
SMALL = "--shape", "1,3,8,8"

# A release whose calls take a set time, on a clock that it lends to the adapter.
RUNTIME = """
import json, sys
__version__, now = "{version}", 0
sys.modules["cliffless_worker.onnxruntime_adapter"].clock = lambda: now
class SessionOptions: pass
def disable_telemetry_events(): pass
def get_available_providers(): return ["CPUExecutionProvider"]
class InferenceSession:
    def __init__(self, model, options, providers): self.options, self.events = options, []
    def disable_fallback(self): pass
    def get_providers(self): return ["CPUExecutionProvider"]
    def run(self, names, feed):
        global now
        layer = dict(cat="Node", name="conv_kernel_time", ts=now * 1e6, dur={ms} * 1e3, args=dict(op_name="Conv"))
        self.events += [dict(name="model_run", ts=now * 1e6), layer]
        now += {ms} / 1e3
        return list(feed.values())
    def end_profiling(self):
        with open(self.options.profile_file_prefix, "w") as file: json.dump(self.events, file)
        return self.options.profile_file_prefix
"""


def store(name, content):
    if isinstance(content, dict):
        text = "{\n" + ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in content.items()) + "\n}\n"
    else:
        text = "[\n" + ",\n".join(f" {json.dumps(item)}" for item in content) + "\n]\n"
    for place, stand_in in PLACES.items():
        text = text.replace(place, stand_in)
    (TARGET / f"{name}.json").write_text(text.replace(f'"host": "{platform.node()}"', '"host": "example"'))


def run(name, *arguments, **options):
    result = cliffless(*arguments, **options)
    assert result.report, result.err
    store(name, result.report)


def engines(*texts):
    return [word for text in texts for word in ("--engine", text)]


def write_benchmarks():
    probes = "--cliffs", "--runs", "1", "--duration", "600"
    run("bench-cliffs", "bench", "m.onnx", *engines("adapter.py,fault=unseen"), *probes)
    limits = "--max-ms", "3", "--max-mb", "100"
    commands = engines("cmd:echo 2", "cmd:echo 4")
    run("bench-commands", "bench", "-", *commands, "--parse", r"(\d+)", *limits, "--cliffs", "--runs", "1")
    for engine in "onnxruntime", "openvino":
        run(f"profile-{engine}", "profile", "m.onnx", *engines(engine), *SMALL, "--shape", "1,3,16,8", *QUICK)


def write_comparisons():
    pair = engines("adapter.py", "adapter.py,fault=scratch")
    run("compare-memory", "compare", "m.onnx", *pair, "--metric", "memory", *SMALL, *QUICK, looks=(3,))
    pair = engines("adapter.py,fault=first-call", "adapter.py,fault=wrong")
    run("compare-first-call", "compare", "m.onnx", *pair, "--metric", "first-call", *SMALL, *QUICK)
    pair = engines("adapter.py", "adapter.py,fault=neighbour")
    run("compare-grown", "compare", "m.onnx", *pair, "--reproducer", "case", "--seeded-weights", *SMALL, *QUICK)
    for name in "model.onnx", "inputs_0.npz":
        shutil.copyfile(f"case/{name}", TARGET / f"reproducer-{name}")
    run("compare-saved", "compare", TARGET / "bench-cliffs.json", TARGET / "profile-onnxruntime.json")


def write_commit_bisections():
    repo = Repository(Path("repo").absolute())
    with mock.patch.dict(os.environ, GIT_AUTHOR_DATE="2026-01-01T00:00Z", GIT_COMMITTER_DATE="2026-01-01T00:00Z"):
        commits = [repo.commit("time", text) for text in ("10", "20", "40", "broken", "80")]
    common = "bisect", "-", "--repo", "repo", *engines("cmd:cat time"), "--parse", r"(\d+)", *QUICK
    run("bisect-two-steps", *common, "--good", commits[0], "--bad", commits[2])
    run("bisect-hidden", *common, "--good", commits[2], "--bad", commits[4])
    run("bisect-nothing", *common, "--good", commits[1], "--bad", commits[0])


def write_wheel(name, version, file, text):
    with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
        about = f"{name}-{version}.dist-info"
        wheel.writestr(file, text)
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def write_release_bisection():
    os.mkdir("wheels")
    write_wheel("numpy", "2.0.0", "numpy.pth", PACKAGES)
    for version, ms in {"1.20.0": 2, "1.21.0": None, "1.22.0": 2, "1.23.0": 6}.items():
        write_wheel("onnxruntime", version, "onnxruntime.py", RUNTIME.format(version=version, ms=ms))
    Path("uv.toml").write_text(f"no-index = true\noffline = true\nfind-links = ['{os.path.abspath('wheels')}']\n")
    os.environ.update(UV_CONFIG_FILE=os.path.abspath("uv.toml"), UV_CACHE_DIR=os.path.abspath("uv"))
    ends = "--good", "onnxruntime==1.20.0", "--bad", "onnxruntime==1.23.0"
    with mock.patch.object(Bisection, "finish"):  # as if it were interrupted at the last moment
        run("bisect-releases", "bisect", "conv:ic1oc1ih1", *ends, *QUICK)
    [journal] = Path("cache/bisections").iterdir()
    store(f"journal-{journal.stem}", json.loads(journal.read_bytes()))


with tempfile.TemporaryDirectory() as folder:
    PLACES[f"{folder}/"] = ""
    os.chdir(folder)
    os.environ["CLIFFLESS_CACHE"] = f"{folder}/cache"
    shutil.copyfile(ADAPTER, "adapter.py")
    write_model("m.onnx")
    write_benchmarks()
    write_comparisons()
    write_commit_bisections()
    write_release_bisection()

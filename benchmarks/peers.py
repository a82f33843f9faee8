"""Times cliffless beside ONNX Runtime, OpenVINO and LiteRT, and rewrites the table and chart of the docs."""

import argparse
import datetime
import importlib.metadata
import json
import os
import re
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import jinja2
from families import FAMILIES

import cliffless
from cliffless.cpu.peak import measure_gflops
from cliffless.cpu.targets import host_target
from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.sampling import started, take_turns
from cliffless.measure.engines.subject import Subject
from cliffless.measure.settings import FinderSettings

DOCS = Path(__file__).resolve().parent.parent / "docs"
ZOO = {
    "mobilenetv2": ["1,3,224,224"],
    "resnet50": ["1,3,224,224"],
    "yolov4": ["1,416,416,3"],
    "yolov7-face": [f"1,3,{side},{side}" for side in range(256, 416, 32)],
}
TRAINED = [
    ("yolox_nano.onnx", "1,3,416,416"),
    ("yunet_n_dynamic.onnx", "1,3,320,320"),
    ("yunet_n_dynamic.onnx", "1,3,480,640"),
    ("ppocrv4_det.onnx", "1,3,320,320"),
    ("ppocrv4_det.onnx", "1,3,480,640"),
    ("mobilenet_v2_int8_ptq.tflite", "1,224,224,3"),
    ("mobilenet_v2_uint8.tflite", "1,224,224,3"),
    ("mobilenet_v2_int8_qdq.onnx", "1,224,224,3"),
]
IN_BFLOAT16 = {*ZOO, "yolox_nano.onnx", "all-MiniLM-L6-v2", "gated", "dense", "modern"}
# OpenVINO chooses this precision unasked where the CPU has it. The finder would hold it to float32.
BFLOAT16_ENGINES = ["openvino,INFERENCE_PRECISION_HINT=bf16", "cliffless,precision=bfloat16"]


@dataclass
class Result:
    milliseconds: float
    ratios: dict  # cliffless's time over each peer's
    memory: float  # cliffless's peak over the first peer's
    bfloat16: dict  # the figures of the second table, if the row is in it

    @property
    def ratio(self):
        return max(self.ratios.values())


def cases(folder, trained):
    """(label, model, shapes) of each row."""
    for name, shapes in ZOO.items():
        yield name, f"zoo:{name}", shapes
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the quantiser imports ONNX Runtime
    from conversions import write_quantized, write_tflite

    write_tflite(folder / "float.tflite")
    yield "mobilenetv2, TFLite", str(folder / "float.tflite"), ["1,224,224,3"]
    for name in ("mobilenetv2", "resnet50"):
        write_quantized(name, file := folder / f"{name}.onnx")
        yield f"{name}, int8", str(file), ZOO[name]
    for name, shape in TRAINED:
        if trained and (trained / name).exists():
            yield name, str(trained / name), [shape]
    try:
        minilm = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        print(f"all-MiniLM-L6-v2 is left out: {error}")
    else:
        yield "all-MiniLM-L6-v2", minilm, [f"input_ids=1,{length}" for length in (9, 16, 32, 64, 96, 128)]
    for index, (name, (build, declared, shape)) in enumerate(FAMILIES.items()):
        (file := folder / f"{index}.onnx").write_bytes(build(declared).SerializeToString())
        yield name, str(file), [",".join(map(str, shape))]


def arithmetic(subject, folder):
    """The operations of one pass, with every convolution counted as if it were direct. It also fills the cache."""
    options = cliffless.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = cliffless.InferenceSession(subject.path, options)
    for feed in subject.settle_feeds():
        session.run(None, feed)
    events = json.loads(Path(session.end_profiling()).read_text())
    return sum(event["args"]["flops"] for event in events if event["cat"] == "Node")


def median_ratio(times, others):
    return statistics.median(own / other for own, other in zip(times, others, strict=True))


def race(subjects, threads, seconds):
    """The subjects are the reference, OpenVINO and cliffless, and then perhaps the last two in bfloat16."""
    with started(subjects, FinderSettings(threads=threads), range(len(subjects))) as workers:
        take_turns(workers, seconds, None, patience=8 * seconds)
    times = [[statistics.median(map(sum, turn)) for turn in worker.samples.turns] for worker in workers]
    reference, openvino, ours, *halved = times
    ratios = {"reference": median_ratio(ours, reference), "openvino": median_ratio(ours, openvino)}
    peaks = [worker.samples.phases["steady"].peak_mb for worker in workers]
    bfloat16 = {}
    if halved:
        their_default, our_bfloat16 = halved
        bfloat16 = {
            "milliseconds": statistics.median(our_bfloat16),
            "ratio": median_ratio(our_bfloat16, their_default),
            "float32_ratio": median_ratio(ours, their_default),
        }
    return Result(statistics.median(ours), ratios, peaks[2] / peaks[0], bfloat16)


def measure(arguments, peak):
    with tempfile.TemporaryDirectory() as folder:
        for label, model, shapes in cases(Path(folder), arguments.trained):
            if arguments.only and not re.search(arguments.only, label):
                continue
            engines = ["litert" if model.endswith(".tflite") else "onnxruntime", "openvino", "cliffless"]
            if label in IN_BFLOAT16 and host_target(bfloat16=True).has_bfloat16:
                engines += BFLOAT16_ENGINES
            subjects = [Subject(parse_engine(engine), model, shapes) for engine in engines]
            operations = arithmetic(subjects[2], Path(folder))
            results = [race(subjects, threads, arguments.seconds) for threads in (1, 2)]
            size = shapes[0].replace(",", "x") if len(shapes) == 1 else f"{len(shapes)} sizes"
            print(f"{label} {size}: {results[0].ratio:.2f} on 1 thread, {results[1].ratio:.2f} on 2", flush=True)
            if results[0].bfloat16:
                print("  in bfloat16:", " and ".join(f"{result.bfloat16['ratio']:.2f}" for result in results))
            yield {
                "label": label,
                "size": size,
                "results": results,
                "share": operations / results[0].milliseconds / peak / 1e6,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trained", type=Path, help="a folder with any of the trained models that the docs list")
    parser.add_argument("--only", help="a pattern for the rows to run; the docs are then left alone")
    parser.add_argument("--seconds", type=float, default=3, help="of turns, for each row and thread count")
    arguments, peak = parser.parse_args(), measure_gflops()
    rows = list(measure(arguments, peak))
    if arguments.only:
        return
    facts = {
        "rows": rows,
        "peak": peak,
        "mean": [statistics.geometric_mean(row["results"][index].ratio for row in rows) for index in (0, 1)],
        "cpu": re.findall(r"(?:model name|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text()),
        "target": host_target().name,
        "date": datetime.date.today(),
        "version": importlib.metadata.version,
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"), trim_blocks=True
    )
    (DOCS / "performance.svg").write_text(templates.get_template("chart.svg").render(facts) + "\n")
    page, table = DOCS / "performance.md", templates.get_template("table.md").render(facts)
    page.write_text(re.sub(r"(?s)(?<=<!-- make bench -->\n).*(?=\n<!-- end -->)", lambda _: table, page.read_text()))


if __name__ == "__main__":
    main()

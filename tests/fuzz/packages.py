"""Mutates zipped packages of ONE, loads them, and runs what loads: `python -m tests.fuzz.packages FIRST COUNT`.

A case changes the manifest, connects models whose ends do not match, or damages the zip itself.
"""

import io
import json
import random
import sys
import zipfile

import numpy as np

import cliffless
from cliffless.formats.identifiers import MANIFEST
from tests.formats.tflite import circle, writing
from tests.formats.tflite.circle import shaped
from tests.formats.tflite.writing import fed, op
from tests.fuzz import driver
from tests.fuzz.damage import damaged

USUAL = circle.write([op("RELU", [fed(1, 3)], shaped(1, 3))])
MODELS = [
    writing.write([op("NEG", [fed(1, 3)], shaped(1, 3))]),
    circle.write([op("NEG", [fed(3)], shaped(3))]),
    circle.write([op("NEG", [fed(2, 5)], shaped(2, 5))]),
    circle.write([op("NEG", [fed(1, 3, dtype=np.int32)], shaped(1, 3, dtype=np.int32))]),
    circle.write([op("MAXIMUM", [fed(1, 3), fed(1, 3)], shaped(1, 3))]),
    circle.write([op("DEQUANTIZE", [fed(1, 3, dtype=np.uint8, scale=0.75, zero=100)], shaped(1, 3))]),
    circle.write([op("QUANTIZE", [fed(1, 3)], shaped(1, 3, dtype=np.int8, scale=0.5, zero=-3))]),
    b"",
]
ENDS = ["0:0:0", "1:0:0", "0:0:1", "1:0:1", "2:0:0", "0:1:0", "-1:0:0", "0:0", "²:0:0", "9" * 5000 + ":0:0"]
NAMES = ["a.circle", "b.circle", "./a.circle", "../a.circle", "absent", MANIFEST, "", "\ud800", "circle", "tvn"]
OTHERS = [None, True, 1, 1.5, "2", [], {}, [[]], [{}], {"from": "0:0:0", "to": ["1:0:0"]}]


def chain():
    return {
        "major-version": "1",
        "models": ["a.circle", "b.circle"],
        "model-types": ["circle", "circle"],
        "pkg-inputs": ["0:0:0"],
        "pkg-outputs": ["1:0:0", "0:0:0"],
        "model-connect": [{"from": "0:0:0", "to": ["1:0:0"]}],
    }


def changed(draw, value):
    """A JSON value with one part of it replaced, removed or added."""
    if isinstance(value, dict) and value:
        key = draw.choice(list(value))
        others = {name: member for name, member in value.items() if name != key}
        return others if draw.random() < 0.15 else others | {key: changed(draw, value[key])}
    if isinstance(value, list) and value and draw.random() < 0.9:
        index = draw.randrange(len(value))
        member = changed(draw, value[index])
        members = draw.choice([[], [member], [member], [value[index], member]])
        return [*value[:index], *members, *value[index + 1 :]]
    alike = ENDS if value in ENDS else NAMES
    return draw.choice(draw.choice([alike, alike, OTHERS]))


def mutated(draw):
    manifest = chain()
    models = [USUAL, USUAL]
    damage = draw.choice(["manifest", "models", "zip"])
    if damage == "manifest":
        for _ in range(draw.choice([1, 1, 2])):
            manifest = changed(draw, manifest)
    if damage == "models" or draw.random() < 0.3:
        models = [draw.choice([USUAL, draw.choice(MODELS)]) for _ in models]
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in zip([MANIFEST, "a.circle", "b.circle"], [json.dumps(manifest), *models]):
            archive.writestr(zipfile.ZipInfo(name), content, draw.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
    return damaged(draw, file.getvalue()) if damage == "zip" else file.getvalue()


def attempt(number, enter):
    session = cliffless.InferenceSession(mutated(random.Random(number)))
    enter(driver.RUNNING)
    session.run(None, {port.name: np.ones(port.shape, int).tolist() for port in session.get_inputs()})


if __name__ == "__main__":
    sys.exit(driver.main(attempt))

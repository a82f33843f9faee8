"""Damages one of the files that `cliffless run` is given: the compiled model, an input, or the labels."""

import functools
import io
import random
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from tests.formats.onnx.support import parse
from tests.fuzz import driver
from tests.fuzz.damage import damaged
from tests.fuzz.typing_errors import command, mistyped

MODEL = "(float[1,3,h,w] x) => (y) { m = GlobalAveragePool(x) y = Flatten(m) }"
PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
X = PIXELS.transpose(2, 0, 1)[None].astype(np.float32)
LABELS = [
    "cat\ndog\nbird\n",
    "cat, dog, bird",
    "1: cat\n2: dog\n3: bird\n",
    "cat,0\ndog,1\nbird,2\n",
    '["cat", "dog", "bird"]',
    "{0: 'cat', 1: 'dog', 2: 'bird'}",
    '{"id2label": {"0": "cat", "1": "dog", "2": "bird"}}',
    '[{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}, {"id": 2, "name": "bird"}]',
    'index,mid,display_name\n0,a,cat\n1,b,"dog"\n2,c,bird\n',
]
LABEL_WORDS = ["\n\n", "background\n", "# ", "null", "[]", "{}", "[" * 2000, "\\ud800", "\\u001b", "\0", "\r"]


@functools.cache
def compiled_model(*targets):
    file = Path(f"{len(targets)} targets.cliff")
    onnx.save(parse(MODEL), "model.onnx")
    command("compile", "model.onnx", "-o", str(file), *(f"--target={target}" for target in targets))
    return file


def input_file(suffix):
    file = io.BytesIO()
    match suffix:
        case "npy":
            np.save(file, X)
        case "npz":
            np.savez(file, x=X)
        case "pb":
            file.write(onnx.numpy_helper.from_array(X, "x").SerializeToString())
        case _:
            Image.fromarray(PIXELS).save(file, suffix)
    return file.getvalue()


def written(name, content):
    Path(name).write_bytes(content)
    return name


def attempt(number, enter):
    draw = random.Random(number)
    model = compiled_model("host")
    match draw.choices(["model", "input", "labels"], [1, 3, 3])[0]:
        case "model":
            whole = draw.choice([model, compiled_model("host", "aarch64-macos")]).read_bytes()
            content = damaged(draw, whole)
            status, _ = command("run", written("damaged.cliff", content))
            assert status or content == whole, "damaged machine code was run"
        case "input":
            suffix = draw.choice(["npy", "npz", "pb", "png", "jpeg", "bmp"])
            content = damaged(draw, input_file(suffix))
            status, _ = command("run", str(model), "--input", written(f"input.{suffix}", content))
        case _:
            text = draw.choice(LABELS)
            for _ in range(draw.choice([1, 1, 2, 3])):
                text = mistyped(draw, text, LABEL_WORDS)
            status, _ = command("run", str(model), "--labels", written("labels.txt", text.encode(errors="replace")))
    return "refused" if status else "ran"


if __name__ == "__main__":
    sys.exit(driver.main(attempt))

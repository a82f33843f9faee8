"""Streams text from a language model, and prints how many tokens it makes a second.

    python generate.py FOLDER "Once upon a time" [--tokens 200] [--threads 0]

The folder is what onnxruntime-genai's builder or optimum's exporter writes. Needs tokenizers 1.0 or later.
"""

import argparse
import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import cliffless

CONTROL_CODES = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)])  # which a terminal would obey


def greedy_tokens(session, prompt, depth, capacity):
    """Yields the likeliest token, again and again.

    With a capacity, one buffer is bound as both past and present, and grows in place. With 0, each call makes new ones.
    """
    ports = {port.name: port for port in session.get_inputs()}
    presents = {
        name: name.replace("past_key_values", "present") for name in ports if name.startswith("past_key_values")
    }
    binding = session.io_binding()
    binding.bind_output("logits")
    for past, present in presents.items():
        _, heads, _, declared_depth = ports[past].shape
        shape = [1, heads, capacity, depth or declared_depth]
        cache = cliffless.OrtValue.ortvalue_from_shape_and_type(shape, ports[past].type)
        binding.bind_ortvalue_input(past, cache)
        if capacity:
            binding.bind_ortvalue_output(present, cache)
        else:
            binding.bind_output(present)

    tokens, seen = prompt, 0
    while True:
        places = np.arange(seen, seen + len(tokens), dtype=np.int64)
        seen += len(tokens)
        binding.bind_cpu_input("input_ids", np.array([tokens], np.int64))
        binding.bind_cpu_input("attention_mask", np.ones((1, seen), np.int64))
        if "position_ids" in ports:
            binding.bind_cpu_input("position_ids", places[None])
        session.run_with_iobinding(binding)
        logits, *caches = binding.get_outputs()
        if not capacity:
            for past, cache in zip(presents, caches):
                binding.bind_ortvalue_input(past, cache)
        tokens = [int(logits.numpy()[0, -1].argmax())]
        yield tokens[0]


def read_settings(folder):
    """The tokens that end a text, a head's depth where the model leaves it open, and whether a cache can be shared."""
    if (folder / "genai_config.json").exists():
        config = json.loads((folder / "genai_config.json").read_bytes())
        model = config["model"]
        return model["eos_token_id"], model["decoder"]["head_size"], config["search"]["past_present_share_buffer"]
    return json.loads((folder / "config.json").read_bytes())["eos_token_id"], None, False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=200, help="the most to make")
    parser.add_argument("--threads", type=int, default=0, help="0 takes every core")
    arguments = parser.parse_args()
    folder = arguments.folder
    for name in ("model.onnx", "tokenizer.json"):
        if not (folder / name).is_file():
            parser.error(f"{folder} has no {name}")

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(arguments.prompt).ids
    if not prompt or arguments.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")
    endings, depth, shares_buffer = read_settings(folder)
    options = cliffless.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    session = cliffless.InferenceSession(folder / "model.onnx", options)

    capacity = len(prompt) + arguments.tokens if shares_buffer else 0
    stream = tokenizer.decode_stream(prompt, skip_special_tokens=True)
    times = [time.perf_counter()]
    for token in itertools.islice(greedy_tokens(session, prompt, depth, capacity), arguments.tokens):
        times.append(time.perf_counter())
        if token in np.ravel(endings):
            break
        print((stream.step(token) or "").translate(CONTROL_CODES), end="", flush=True)
    print(flush=True)

    start, first, *later = times
    print(f"prompt: {len(prompt)} tokens, {len(prompt) / (first - start):.0f} a second", file=sys.stderr)
    if later:
        print(f"then: {len(later)} tokens, {len(later) / (later[-1] - first):.1f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()

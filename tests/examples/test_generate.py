"""examples/generate.py, on a decoder of one layer whose words are w0 to w39."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.formats.onnx.support import floats, parse, peer_session

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/generate.py"
WORDS, DEPTH = 40, 16
PROMPT = [3, 17, 8]
DECODER = f"""(int64[batch, new] input_ids, int64[batch, total] attention_mask,
    float[batch, 1, past, {DEPTH}] "past_key_values.0.key", float[batch, 1, past, {DEPTH}] "past_key_values.0.value")
    => (logits, "present.0.key", "present.0.value") <int64[1] one = {{1}}> {{
    packed = Gather(embeddings, input_ids)
    counts = ReduceSum <keepdims = 0> (attention_mask, one)
    wide_last = Sub(counts, one)
    last = Cast <to = 6> (wide_last)
    wide_total = Shape <start = 1> (attention_mask)
    total = Cast <to = 6> (wide_total)
    mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (packed, "", "", "past_key_values.0.key", "past_key_values.0.value", last, total, cosines, sines)
    logits = MatMul(mixed, head)
}}"""


def decoder():
    model, angles = parse(DECODER), 3 * floats(32, DEPTH // 2)
    weights = {"embeddings": 2 * floats(WORDS, 4 * DEPTH), "head": floats(2 * DEPTH, WORDS)}
    for name, array in (weights | {"cosines": np.cos(angles), "sines": np.sin(angles)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.fixture(scope="module")
def expected():
    """ONNX Runtime's next 12 tokens, each from the whole text so far, with no cache."""
    session, tokens = peer_session(decoder()), list(PROMPT)
    no_past = {f"past_key_values.0.{part}": np.zeros((1, 1, 0, DEPTH), np.float32) for part in ("key", "value")}
    for _ in range(12):
        feed = {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        tokens.append(int(session.run(["logits"], feed | no_past)[0][0, -1].argmax()))
    return tokens[len(PROMPT) :]


@pytest.fixture
def generate(tmp_path, monkeypatch, capsys):
    onnx.save(decoder(), tmp_path / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({f"w{token}": token for token in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    def run(file, config):
        (tmp_path / file).write_text(json.dumps(config))
        prompt = " ".join(f"w{token}" for token in PROMPT)
        monkeypatch.setattr(sys, "argv", ["generate.py", str(tmp_path), prompt, "--tokens", "12"])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        text, rates = capsys.readouterr()
        return list(map(int, re.findall(r"w(\d+)", text))), rates

    return run


def test_it_streams_the_greedy_text_from_a_shared_buffer(generate, expected):
    model = {"eos_token_id": [WORDS], "decoder": {"head_size": DEPTH}}
    tokens, rates = generate("genai_config.json", {"model": model, "search": {"past_present_share_buffer": True}})
    assert tokens == expected
    assert re.fullmatch(r"prompt: 3 tokens, \d+ a second\nthen: 11 tokens, [\d.]+ a second\n", rates)


def test_it_stops_at_the_end_of_a_text_with_a_cache_that_is_fed(generate, expected):
    ending = list(dict.fromkeys(expected))[3]
    tokens, _ = generate("config.json", {"eos_token_id": ending})
    assert tokens == expected[: expected.index(ending)]

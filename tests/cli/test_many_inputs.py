"""A decoder, with its dozens of inputs, as a new user would try it."""

from unittest import mock

import numpy as np
import onnx
import pytest

from cliffless.measure.analysis.agreement import check_outputs
from tests.cli.commands import command
from tests.formats.onnx.support import parse
from tests.measure.support import QUICK, cliffless

LAYERS = range(6)


def write_decoder(file, last_scale=1):
    """Like a real one, it fails unless its mask is as long as past and new together."""
    caches = "".join(f", float[batch,2,past,4] past_{i}" for i in LAYERS)
    presents = "".join(f", float[batch,2,total,4] present_{i}" for i in LAYERS)
    layers = "\n".join(f"present_{i} = Concat <axis = 2> (past_{i}, heads)" for i in LAYERS)
    text = f"""(int64[batch,new] input_ids, int64[batch,total] attention_mask{caches})
        => (float[batch,2,total,4] logits{presents})
        <float[3,8] table = {{{",".join(map(str, range(24)))}}}, int64[4] split = {{0,0,2,4}},
         int64[2] around = {{1,3}}, float scale = {{{last_scale}}}> {{
        rows = Gather(table, input_ids)
        parted = Reshape(rows, split)
        heads = Transpose <perm = [0,2,1,3]> (parted)
        {layers}
        numbers = Cast <to = 1> (attention_mask)
        mask = Unsqueeze(numbers, around)
        masked = Mul(present_0, mask)
        logits = Mul(masked, scale)
    }}"""
    onnx.save(parse(text), file)
    return file


@pytest.fixture
def decoder(tmp_path):
    return write_decoder(tmp_path / "decoder.onnx")


def test_run_takes_axes_and_folds_the_caches(decoder):
    printed = command("run", decoder, "--axis", "new=3", "--axis", "past=100")
    assert "attention_mask  int64 1x103  min 1  mean 1  max 1" in printed
    assert "present_{0..5}  float32 1x2x103x4" in printed and len(printed.splitlines()) == 7
    assert len(command("run", decoder, "--all").splitlines()) == 17


@pytest.mark.parametrize("name", ["run", "bench"])
def test_a_wrong_axis_is_reported_before_anything_is_compiled(decoder, name):
    with mock.patch("cliffless.cli.run.InferenceSession"), mock.patch("subprocess.Popen") as start:
        printed = command(name, decoder, "--axis", "pasts=1", status=2)
    assert "Did you mean past?" in printed and "loaded" not in printed and not start.called


def test_bench_feeds_a_decoder_in_onnx_runtime(decoder):
    axes = "--axis", "new=1", "--axis", "past=100"
    result = cliffless("bench", decoder, "--engine", "onnxruntime", *axes, "--runs", "1")
    assert result.report["sides"][0]["shapes"][0]["attention_mask"] == [1, 101]
    assert "past_{0..5}=1x2x100x4" in result.out


def test_a_warning_about_outputs_names_the_output(decoder, tmp_path):
    result = cliffless("compare", decoder, write_decoder(tmp_path / "b.onnx", 2), "--engine", "onnxruntime", *QUICK)
    assert "Warning: the outputs differ: in logits, the largest" in result.out


def test_of_several_outputs_that_differ_the_worst_is_named():
    ones = np.ones(2)
    detail = check_outputs([ones] * 3, [ones * 1.1, ones, ones * 2], "abc").detail
    assert detail.startswith("differ: in c,") and detail.endswith("1 more differ by less")


def test_a_command_gets_the_shape_that_the_axes_give(decoder):
    engine = "--engine", "cmd:echo {shape}", "--parse", r",(\d+)"
    [side] = cliffless("bench", decoder, *engine, "--axis", "new=7", "--runs", "1").report["sides"]
    assert side["summary"]["steady"]["median"] == 7


def test_sizes_in_turn_are_told_apart_by_the_inputs_that_vary(decoder):
    printed = cliffless("bench", decoder, "--engine", "onnxruntime", "--axis", "past=0,10,20", "--runs", "1").out
    assert "at 3 sizes from attention_mask=1x1 past_0=1x2x0x4 to attention_mask=1x21 past_0=1x2x20x4" in printed
    assert "\nattention_mask=1x11 past_0=1x2x10x4  " in printed


def test_an_engines_long_error_keeps_its_start_and_its_end(decoder, tmp_path):
    adapter = tmp_path / "adapter.py"
    adapter.write_text("def load(model, settings):\n    raise RuntimeError(f'Inputs {list(range(999))} are missing')")
    error = cliffless("bench", decoder, "--engine", adapter).err
    assert "Inputs [0, 1, 2" in error and "998] are missing" in error and len(error) < 1500

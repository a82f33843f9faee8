"""From an ONNX file to the program: which weights keep their width, and that the results are ONNX Runtime's."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, int4, uint4
from onnx import TensorProto, helper

from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import host_target
from cliffless.errors import ModelError
from tests.building import kernels_of, run
from tests.formats.onnx.support import assemble, assert_close, declare, floats, peer_session, read, single, whole

DEPTH, COLUMNS = 256, 128
X = floats(2, 3, DEPTH)
TOKENS = np.array([[5, -1, 127]])


def node(operator, inputs, output, **attributes):
    domain, _, name = operator.rpartition(".")
    return helper.make_node(name, inputs.split(","), [output], domain=domain, **attributes)


def model_of(nodes, constants, x=X):
    return assemble(nodes, [declare("x", x, [None, None, *x.shape[2:]])], ["y"], constants), {"x": x}


def codes(*shape):
    return whole(0, 256, *shape, dtype=np.uint8)


def n_bits(bits, block, zeros=None, groups=None, depth=DEPTH, fed=(0,), **attributes):
    blocks = -(-depth // block)
    inputs = X[..., :depth], codes(COLUMNS, blocks, block * bits // 8), floats(COLUMNS * blocks), zeros, groups
    sizes = {"K": depth, "N": COLUMNS, "bits": bits, "block_size": block}
    return single("com.microsoft.MatMulNBits", *inputs, floats(COLUMNS), fed=fed, **sizes, **attributes)


def dequantized(dtype, axis, block, reader, shape=(DEPTH, COLUMNS)):
    per_block = [-(-size // block) if index == axis else size for index, size in enumerate(shape)]
    constants = {"codes": whole(0, 8, *shape).astype(dtype), "scales": floats(*per_block)}
    constants["zeros"] = whole(0, 8, *per_block).astype(dtype)
    return [node("DequantizeLinear", "codes,scales,zeros", "w", axis=axis, block_size=block), reader], constants


def cast(dtype, reader, shape=(DEPTH, COLUMNS)):
    return [node("Cast", "narrow", "w", to=TensorProto.FLOAT), reader], {"narrow": floats(*shape).astype(dtype)}


def compiled(model):
    return compile_model(read(model), CpuBackend(host_target()))


def checked(model, feeds, tolerance=1e-5):
    compilation = compiled(model)
    assert_close(run(compilation, *feeds.values()), peer_session(model).run(None, feeds), tolerance)
    return compilation


def stored_bytes(model):
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer)


MATMUL = node("MatMul", "x,w", "y")
GEMM = node("Gemm", "x,w", "y", transB=1, alpha=0.5)
GATHER = node("Gather", "w,x", "y")
KEPT = {
    "2 bits": n_bits(2, 64),
    "4 bits, with zero points and a ragged depth": n_bits(4, 32, codes(COLUMNS * 4), depth=250),
    "4 bits with float zero points": n_bits(4, 128, floats(COLUMNS * 2)),
    "4 bits in shuffled groups": n_bits(4, 32, None, np.arange(DEPTH, dtype=np.int32) * 5 % 8),
    "8 bits": n_bits(8, 16, codes(COLUMNS * 16)),
    "bitsandbytes": single(
        "com.microsoft.MatMulBnb4", X, codes(2**14), floats(2**9), K=DEPTH, N=COLUMNS, block_size=64, quant_type=1
    ),
    "dequantised int4": model_of(*dequantized(int4, 0, 32, MATMUL)),
    "dequantised in blocks that are no whole words": model_of(*dequantized(int4, 0, 86, MATMUL)),
    "dequantised int8": model_of(*dequantized(np.int8, 0, 64, MATMUL)),
    "dequantised for Gemm": model_of(*dequantized(uint4, 1, 32, GEMM, (COLUMNS, DEPTH)), X[0]),
    "bytes with a scale for each column": model_of(
        [node("DequantizeLinear", "codes,scales,zeros", "w", axis=1), MATMUL],
        {"codes": codes(DEPTH, 256), "scales": floats(256), "zeros": codes(256)},
    ),
    "transposed bytes with one scale": model_of(
        [node("DequantizeLinear", "codes,scale", "w"), GEMM],
        {"codes": codes(256, DEPTH).view(np.int8), "scale": np.float32(0.1)},
        X[0],
    ),
    "float16": model_of(*cast(np.float16, MATMUL)),
    "bfloat16": model_of(*cast(bfloat16, MATMUL)),
    "a float16 table": model_of(*cast(np.float16, GATHER), TOKENS),
    "a dequantised table": model_of(*dequantized(uint4, 1, 32, GATHER), TOKENS),
    "a table of blocks": single(
        "com.microsoft.GatherBlockQuantized", codes(256, 64), TOKENS, floats(256, 4), fed=(1,), block_size=32, bits=4
    ),
}


@pytest.mark.parametrize(("model", "feeds"), KEPT.values(), ids=KEPT)
def test_weights_keep_their_width(model, feeds):
    program = checked(model, feeds).program
    assert len(program.weights) < 1.2 * stored_bytes(model)
    assert not any(step["slow"] for step in program.steps)


def test_a_model_that_is_float16_throughout_keeps_its_weights_and_scales():
    x, matrix = X.astype(np.float16), floats(256, 192).astype(np.float16)
    nodes = [node("com.microsoft.MatMulNBits", "x,codes,scales", "inner", K=DEPTH, N=256, block_size=16)]
    constants = {"codes": codes(256, 16, 8), "scales": (floats(256, 16) / 64).astype(np.float16), "w": matrix}
    model, feeds = model_of([*nodes, node("MatMul", "inner,w", "y")], constants, x)
    assert len(checked(model, feeds, 2e-3).program.weights) < 1.02 * stored_bytes(model)


def test_accuracy_level_4_multiplies_bytes_and_the_others_floats():
    exact = peer_session(n_bits(4, 32)[0]).run(None, {"in0": X})
    for level in range(5):
        compilation = compiled(n_bits(4, 32, accuracy_level=level)[0])
        assert_close(run(compilation, X), exact, 1e-2 if level == 4 else 1e-5)
        rounds = level == 4 and (not host_target().is_arm or "dotprod" in host_target().features)
        assert ("round" in kernels_of(compilation)) == rounds


def tied_blocks():
    gather = node("com.microsoft.GatherBlockQuantized", "table,x,scales", "rows", block_size=32, bits=4)
    nodes = [node("Reshape", "codes,shape", "table"), gather]
    nodes.append(node("com.microsoft.MatMulNBits", "rows,codes,scales", "y", K=DEPTH, N=COLUMNS, block_size=32))
    return nodes, {"codes": codes(COLUMNS, 8, 16), "shape": np.array([COLUMNS, -1]), "scales": floats(COLUMNS, 8)}


def tied_floats(dtype):
    nodes = [node("Gather", "table,x", "rows"), node("Transpose", "table", "w"), node("MatMul", "rows,w", "y")]
    return nodes, {"table": floats(1024, DEPTH).astype(dtype)}


@pytest.mark.parametrize(
    "parts", [tied_blocks(), tied_floats(np.float16), tied_floats(np.float32)], ids=["blocks", "float16", "float32"]
)
def test_a_table_that_is_also_the_output_layer_is_stored_once(parts):
    model, feeds = model_of(*parts, TOKENS)
    assert len(checked(model, feeds, 1e-3).program.weights) < 1.05 * stored_bytes(model)


def test_a_subgraph_reads_the_stored_weights_of_the_graph_around_it():
    nodes, constants = cast(np.float16, node("MatMul", "x,w", "inner"))
    branch = helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info("inner")])
    choice = [node("ReduceMax", "x", "most", keepdims=0), node("Cast", "most", "flag", to=TensorProto.BOOL)]
    model, feeds = model_of([*choice, node("If", "flag", "y", then_branch=branch, else_branch=branch)], constants)
    assert len(checked(model, feeds).program.weights) < 1.05 * stored_bytes(model)


WIDENED = {
    "fed codes": n_bits(4, 32, fed=(0, 1)),
    "blocks across the columns": model_of(*dequantized(int4, 1, 32, MATMUL)),
    "a batch of matrices": model_of(*cast(np.float16, MATMUL, (2, DEPTH, COLUMNS))),
}


@pytest.mark.parametrize(("model", "feeds"), WIDENED.values(), ids=WIDENED)
def test_a_product_with_widened_weights_is_marked_slow(model, feeds):
    slow = [step for step in checked(model, feeds).program.steps if step["slow"]]
    assert slow
    assert all("widened to floats, since" in step["reason"] for step in slow)


@pytest.mark.parametrize("shape", [(2048, 2), (8, 512)])
def test_a_matrix_that_would_be_mostly_padding_takes_the_usual_kernels(shape):
    compilation = checked(*model_of(*cast(np.float16, MATMUL, shape), floats(2, 3, shape[0])))
    assert "stored" not in kernels_of(compilation)
    assert not any(step["slow"] for step in compilation.program.steps)


def test_a_group_that_names_no_block_is_refused():
    with pytest.raises(ModelError, match="g_idx must name one of the 8 blocks"):
        read(n_bits(4, 32, None, np.full(DEPTH, 8, np.int32))[0])

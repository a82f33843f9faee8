"""Files as exporters write them, files that are not models, and files past the limits."""

import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

import cliffless
from cliffless.errors import InputError, ModelError, UnsupportedError
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from cliffless.graph import recorder
from tests.formats.onnx.support import assemble, assert_close, declare, floats, parse, read, run, single

X = floats(2, 3)


def scaling():
    return parse("(float[N, 3] x) => (float[N, 3] y) <float[3] w = {1, 2, 3}> { t = Mul(x, w) y = Neg(t) }")


def assert_scales(model):
    np.testing.assert_array_equal(run(model, {"x": X})[0], -X * np.float32([1, 2, 3]))


@pytest.mark.parametrize("axis", [-1, 0, None, "?", "side"])
def test_open_axes_take_any_size_each_on_its_own(axis):
    model = assemble([helper.make_node("Relu", ["x"], ["y"])], [declare("x", X, [axis, axis])], ["y"], {})
    assert run(model, {"x": X})[0].shape == (2, 3)


def test_wrong_declarations_of_outputs_and_inner_values_are_ignored():
    model = scaling()
    model.graph.output[0].CopyFrom(declare("y", np.int64(0), [7]))
    model.graph.value_info.append(declare("t", X, [1, 1, 1]))
    assert_scales(model)


def test_an_initializer_listed_as_an_input_is_a_constant():
    model = scaling()
    model.graph.input.append(declare("w", X, [3]))
    assert [port.name for port in read(model).inputs] == ["x"]
    assert_scales(model)


def test_nodes_out_of_order_unused_domains_dead_nodes_and_newer_versions_run():
    model = scaling()
    model.graph.node.reverse()
    model.graph.node.append(helper.make_node("Unheard", ["x"], ["unused"], domain="elsewhere"))
    model.opset_import.append(helper.make_opsetid("com.example", 3))
    model.ir_version, model.opset_import[0].version = 99, 99
    assert_scales(model)


def test_a_sparse_initializer_is_made_dense():
    model = scaling()
    values, indices = (
        onnx.numpy_helper.from_array(np.float32([3, 1, 2]), "w"),
        onnx.numpy_helper.from_array(np.array([2, 0, 1])),
    )
    model.graph.ClearField("initializer")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    assert_scales(model)


def test_a_float16_graph_computes_in_float32():
    model = parse("(float16[N] x) => (float16[N] y) { square = Mul(x, x) y = Div(square, x) }")
    x = np.float16([1000, -300])  # whose squares float16 cannot hold
    np.testing.assert_array_equal(run(model, {"x": x})[0], x, strict=True)


def test_a_float16_graph_differs_from_its_float32_twin_only_by_casts_at_its_ends():
    text = "(T[N, 1, 4] x) => (T[] y) <T[1, 1, 1] w = {1}> { c = Conv(x, w) s = Add(c, x) y = Relu(s) }"
    narrow, wide = (read(parse(text.replace("T[", f"{name}["))).graph.nodes for name in ("float16", "float"))
    assert [node.primitive for node in narrow[1:-1]] == [node.primitive for node in wide]


def test_any_names_and_paths_work(tmp_path):
    name, path = 'a "b":{0}/\\{} 名', tmp_path / "мо дель 模型.onnx"
    nodes = [helper.make_node("Reshape", [name, "shape"], [name * 2], name=name)]
    onnx.save(assemble(nodes, [declare(name, X, [None, 3])], [name * 2], {"shape": [6]}), path)
    session = cliffless.InferenceSession(path)
    assert session.run([name * 2], {name: X})[0].shape == (6,)
    with pytest.raises(InputError, match=r"cannot reshape \[1, 3\] to \[6\]"):
        session.run(None, {name: X[:1]})


def external(location, **entries):
    model = scaling()
    tensor = model.graph.initializer[0]
    tensor.ClearField("float_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data_is_found_through_the_links_of_a_hub_cache(tmp_path, monkeypatch):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc" / "onnx"
    blobs.mkdir(), snapshot.mkdir(parents=True)
    (blobs / "1").write_bytes(external("model.onnx_data", offset=4).SerializeToString())
    (blobs / "2").write_bytes(np.float32([9, 1, 2, 3]).tobytes())
    (snapshot / "model.onnx").symlink_to("../../../blobs/1")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2")
    monkeypatch.chdir(tmp_path / "snapshots")
    (result,) = cliffless.InferenceSession("abc/onnx/model.onnx").run(None, {"x": X})
    np.testing.assert_array_equal(result, -X * np.float32([1, 2, 3]))
    assert read(external("./model.onnx_data"), path=snapshot / "model.onnx").metadata["external_files"] == [
        "model.onnx_data"
    ]


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("../other", {}, "outside the model's folder"),
        ("ABSOLUTE", {}, "outside the model's folder"),
        ("link", {}, "outside the model's folder"),
        ("absent", {}, "is missing"),
        ("data", {"offset": 4}, "past the end"),
        ("data", {"offset": -4}, "past the end"),
        ("data", {"length": 8}, "expected 12 bytes"),
    ],
)
def test_bad_external_data_is_refused_by_the_tensors_name(tmp_path, location, entries, message):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in folder / "data", tmp_path / "other":
        file.write_bytes(bytes(12))
    (folder / "link").symlink_to(tmp_path / "other")
    model = external(location.replace("ABSOLUTE", str(tmp_path / "other")), **entries)
    with pytest.raises(ModelError, match=f"tensor 'w'.*{message}"):
        read(model, path=folder / "model.onnx")


def checkpoint():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer.*git lfs pull"),
        (b"\n\n<!DOCTYPE html><html>", "web page.*raw file"),
        (b"", "empty"),
        (scaling().SerializeToString()[:40], "cut off"),
        (checkpoint(), "PyTorch checkpoint.*torch.onnx.export"),
        (pickle.dumps({}, 2), "PyTorch checkpoint"),
        (b'\x02\0\0\0\0\0\0\0{"', "safetensors"),
        (b"just some words", "ONNX"),
    ],
    ids=range(8),
)
def test_other_files_are_named_for_what_they_are(tmp_path, data, message):
    with pytest.raises(ModelError, match=f"model.onnx.*{message}"):
        read_model(data, Request(tmp_path / "model.onnx"))


def test_one_message_lists_every_unsupported_operator():
    model = parse("""(float[1] x, bool c) => (float[1] y) {
        a = Strange(x) b = Strange(a)
        y = If(c) <then_branch = t() => (float[1] p) { p = local.Odd(b) },
                   else_branch = e() => (float[1] q) { q = Neg(b) }>
    }""")
    with pytest.raises(UnsupportedError, match=r"Strange \(node 'Strange_0' and 1 more\), local.Odd"):
        read(model)


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("y = Relu<slope = 1.0>(x)", UnsupportedError, "attribute 'slope' is not supported"),
        ("y = LeakyRelu<alpha = [1]>(x)", ModelError, "'alpha' must be float"),
        ("y = Concat(x)", ModelError, "'axis' is missing"),
        ("y = Add(x)", ModelError, "input 1 .* is missing"),
        ("y = Add(x, nowhere)", ModelError, "'nowhere' is read"),
        ("t = Neg(y) y = Neg(t)", ModelError, "depends on its own output"),
        ("y = Neg(x) y = Abs(x)", ModelError, "already has a definition"),
        ("y = Softmax<axis = 3>(x)", ModelError, "axis 3 is out of range"),
        ("y = MaxPool<kernel_shape = [2], strides = [0]>(x)", ModelError, "must be positive"),
        ('y = Pad<mode = "spiral", pads = [0, 0, 0, 0, 0, 0]>(x)', UnsupportedError, "'spiral' is not supported"),
        ("s = SequenceConstruct(x) y = Add(s, s)", ModelError, r"cannot be of type seq\(tensor\(float\)\)"),
    ],
)
def test_a_malformed_node_is_refused_with_its_name(nodes, error, message):
    with pytest.raises(error, match=f"node '.*{message}"):
        read(parse(f"(float[1, 1, 4] x) => (float[] y) {{ {nodes} }}"))


@pytest.mark.parametrize("dims", [[4], [2**40, 2**40], [-3], [1] * 40])
def test_weights_are_checked_against_their_declared_shape(dims):
    model = scaling()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ModelError, match="tensor 'w'"):
        read(model)


def calling(depth, calls):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = [f"{header} F{n}(a) => (b) {{ {calls.format(next=f'local.F{n + 1}')} }}" for n in range(depth)]
    last = f"{header} F{depth}(a) => (b) {{ b = Identity(a) }}"
    return parse(f"(float[1] x) => (float[1] y) {{ y = local.F0(x) }} {' '.join(functions)} {last}")


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(UnsupportedError, match="nested past the limit"):
        read(calling(1, "b = local.F0(a)"))


def test_functions_that_multiply_their_nodes_are_refused():
    with pytest.raises(UnsupportedError, match="past the limit of 250000 nodes"):
        read(calling(20, "c = {next}(a) b = {next}(c)"))


def test_loops_that_would_be_read_a_million_times_are_refused():
    nodes = "out0 = Identity(in0)"
    for n in range(1, 21):
        grow = f"next{n} = Concat<axis = 0>(in{n - 1}, out{n - 1})"
        body = f"(int64 i{n}, bool go{n}, in{n - 1}) => (go{n}, next{n}) {{ {nodes} {grow} }}"
        nodes = f"out{n} = Loop(, , in{n}) <body = step{body}>"
    with pytest.raises(UnsupportedError, match="nested past the limit"):
        read(parse(f"(float[1] in20) => (float[] out20) {{ {nodes} }}"))


def test_a_chain_far_deeper_than_pythons_stack_is_read_in_any_order():
    nodes = [helper.make_node("Neg", [f"v{n}"], [f"v{n + 1}"]) for n in range(3000)]
    assert len(read(assemble(nodes[::-1], [declare("v0", X, [2])], ["v3000"], {})).graph.nodes) == 3000


def test_a_huge_constant_is_not_built_while_reading():
    model, _ = single("ConstantOfShape", [2**20, 2**20], fed=())
    assert read(model).graph.outputs[0].constant is None


def test_folding_stops_when_its_allowance_is_spent(monkeypatch):
    monkeypatch.setattr(recorder, "FOLDING_BYTES", 10 * 4096 * 4)
    nodes = [helper.make_node("Neg", [f"v{n}"], [f"v{n + 1}"]) for n in range(30)]
    model = assemble([helper.make_node("ConstantOfShape", ["shape"], ["v0"]), *nodes], [], ["v30"], {"shape": [4096]})
    assert len(read(model).graph.nodes) == 20


def test_external_tensors_may_overlap(tmp_path):
    data = floats(100_000)
    (tmp_path / "data").write_bytes(data.tobytes())
    spans = {"a": (0, 60_000), "b": (20_000, 100_000), "c": (20_000, 30_000), "d": (99_999, 100_000)}
    nodes = [helper.make_node("Identity", [name], [name.upper()]) for name in spans]
    model = assemble(nodes, [], "ABCD", {name: data[slice(*span)] for name, span in spans.items()})
    for tensor, (start, stop) in zip(model.graph.initializer, spans.values()):
        onnx.external_data_helper.set_external_data(tensor, "data", 4 * start, 4 * (stop - start))
        tensor.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    results = cliffless.InferenceSession(tmp_path / "model.onnx").run(None, {})
    assert_close(results, [data[slice(*span)] for span in spans.values()], 0)

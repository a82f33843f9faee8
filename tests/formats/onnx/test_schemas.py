"""Our operators against the schemas of ONNX and of ONNX Runtime: inputs, attributes, defaults and output types."""

import inspect
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.backend.test.loader import load_model_tests
from onnxruntime.capi import _pybind_state as peer

from cliffless.errors import ModelError, UnsupportedError
from cliffless.formats.onnx import operators  # noqa: F401  (fills the registry)
from cliffless.formats.onnx.registry import _ANNOTATIONS, DEFINITIONS, MICROSOFT, _snake_case
from cliffless.formats.request import VariantNeededError
from tests.formats.onnx import test_operators
from tests.formats.onnx.support import assert_agrees, floats, parse, peer_session, read, run, single

# ONNX Runtime's own operators, some of which lie in ONNX's domain.
PEER_SCHEMAS = {
    (schema.domain, schema.name): schema
    for schema in peer.get_all_operator_schema()
    if "contrib" in schema.file and schema.since_version == 1 and (schema.domain, schema.name) in DEFINITIONS
}
MICROSOFT_NAMES = sorted(name for domain, name in DEFINITIONS if domain == MICROSOFT)
assert MICROSOFT_NAMES, "the tests below would be skipped"
INFERRED = {"QK": "T", "T_CACHE": "T", "TY": "TYZ", "T2": "T1"}
SYNONYMS = {b"bilinear": b"linear"}


def default_of(attribute):
    proto = onnx.AttributeProto.FromString(attribute._default_value)
    return helper.get_attribute_value(proto) if proto.type else None


@pytest.mark.parametrize("name", MICROSOFT_NAMES)
def test_every_input_of_the_schema_is_taken(name):
    parameters = DEFINITIONS[MICROSOFT, name]._parameters
    slots = [each for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    rest = [each for each in parameters if each.kind == each.VAR_POSITIONAL]
    inputs = PEER_SCHEMAS[MICROSOFT, name].inputs
    slots += rest * len(inputs)
    assert len(slots) >= len(inputs)
    for formal, slot in zip(inputs, slots):
        assert formal.option.name != "Optional" or "None" in slot.annotation, f"{formal.name} may be left out"


@pytest.mark.parametrize("name", MICROSOFT_NAMES)
def test_every_attribute_of_the_schema_is_known_with_its_type_and_default(name):
    keywords = DEFINITIONS[MICROSOFT, name]._keywords
    for attribute in PEER_SCHEMAS[MICROSOFT, name].attributes.values():
        ours, default = keywords[_snake_case(attribute.name)], default_of(attribute)
        assert _ANNOTATIONS[int(attribute.type)] in ours.annotation.split(" | "), attribute.name
        assert attribute.required == (ours.default is inspect.Parameter.empty), attribute.name
        if isinstance(default, bytes):
            assert ours.default.encode() == SYNONYMS.get(default, default)
        elif default is not None:
            assert ours.default == pytest.approx(default, rel=1e-6, abs=0), attribute.name


def test_every_attribute_of_onnx_since_set_7_is_known():
    unknown = []
    for schema in onnx.defs.get_all_schemas_with_history():
        definition = DEFINITIONS.get((schema.domain, schema.name))
        if definition is None:
            continue
        in_use = onnx.defs.get_schema(schema.name, max(schema.since_version, 1 if schema.domain else 7), schema.domain)
        unknown += [(schema.name, name) for name in in_use.attributes if _snake_case(name) not in definition._keywords]
    assert unknown == []


ROWS, GAIN = floats(2, 3, 8), floats(8)
WORDS = np.int32([[1, 0, 2]])
NORMALIZATIONS = [
    ("LayerNormalization", (ROWS, GAIN), {"opset": 12}),
    ("LayerNormalization", (floats(2, 1), floats(1)), {"opset": 12}),
    ("SimplifiedLayerNormalization", (ROWS, GAIN), {}),
]
CASES = [case.values for case in test_operators.STANDARD + test_operators.MICROSOFT] + NORMALIZATIONS


def peer_cases():
    for operator, inputs, options in CASES:
        domain, _, name = operator.rpartition(".")
        # Keys and values of unequal widths cannot be stacked into Attention's second output.
        if (schema := PEER_SCHEMAS.get((domain, name))) and "qkv_hidden_sizes" not in options:
            yield pytest.param(operator, inputs, options, schema, id=name)


@pytest.mark.parametrize(("operator", "inputs", "options", "schema"), list(peer_cases()))
def test_defaults_may_be_written_out(operator, inputs, options, schema):
    defaults = {name: default_of(each) for name, each in schema.attributes.items() if name != "opset"}
    written = read(single(operator, *inputs, **(defaults | options))[0])
    assert written.outputs == read(single(operator, *inputs, **options)[0]).outputs


def spelled(array):
    code = helper.np_dtype_to_tensor_dtype(np.asarray(array).dtype)
    return f"tensor({TensorProto.DataType.Name(code).lower()})"


@pytest.mark.parametrize(("operator", "inputs", "options", "schema"), list(peer_cases()))
def test_every_output_has_the_type_that_onnx_runtime_declares(operator, inputs, options, schema):
    """Each of the schema's type variables is float16 in turn."""
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    variables = [schema.inputs[min(index, len(schema.inputs) - 1)].typeStr for index in range(len(inputs))]
    options = (
        options | {"outputs": len(schema.outputs)} | ({"qk_output": 1} if "qk_output" in schema.attributes else {})
    )
    for halved in [None, *(name for name, types in allowed.items() if "tensor(float16)" in types)]:
        group = {halved, "T_CACHE"} if halved == "T" else {halved} - {"T_CACHE"}  # a cache of floats is like the query
        arrays = [
            np.float16(x) if x is not None and name in group and spelled(x) == "tensor(float)" else x
            for x, name in zip(inputs, variables)
        ]
        bound = {name: spelled(x) for x, name in zip(arrays, variables) if x is not None}
        # The schemas leave these variables of outputs open, and their type inference settles them.
        bound = {"U": "tensor(float)"} | {name: bound.get(like) for name, like in INFERRED.items()} | bound
        outputs = read(single(operator, *arrays, **options)[0]).outputs
        expected = [bound.get(each.typeStr) or allowed[each.typeStr][0] for each in schema.outputs]
        assert [port.type for port in outputs] == expected, halved


def halved_models(model):
    """The model of one node, with each group of float inputs that share a type variable as float16 in turn."""
    (node,), opsets = model.graph.node, {each.domain: each.version for each in model.opset_import}
    schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    formal = {name: schema.inputs[min(index, len(schema.inputs) - 1)] for index, name in enumerate(node.input)}
    for variable in {slot.type_str for slot in formal.values() if "tensor(float16)" in slot.types}:
        halved = onnx.ModelProto.FromString(model.SerializeToString())
        for value in halved.graph.input:
            if (
                value.name in formal
                and formal[value.name].type_str == variable
                and value.type.tensor_type.elem_type == TensorProto.FLOAT
            ):
                value.type.tensor_type.elem_type = TensorProto.FLOAT16
        if halved != model:
            for value in halved.graph.output:
                value.ClearField("type")
            yield halved


def test_outputs_of_float16_operators_have_the_types_that_onnx_infers():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    forms = {}  # a model for each operator with each choice of inputs and outputs
    for case in cases:
        node, *others = case.model.graph.node
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
        if not others and not has_subgraph and not node.domain and ("", node.op_type) in DEFINITIONS:
            types = tuple(value.type.tensor_type.elem_type for value in case.model.graph.input)
            forms.setdefault((node.op_type, types, tuple(map(bool, node.output))), case.model)
    wrong, compared = [], set()
    for (name, _, _), model in forms.items():
        for halved in halved_models(model):
            inferred = onnx.shape_inference.infer_shapes(halved).graph.output
            if not all(value.type.tensor_type.elem_type for value in inferred):  # not valid, or not tensors
                continue
            try:
                outputs = read(halved).outputs
            except VariantNeededError:
                continue
            names = [TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower() for value in inferred]
            if [port.type for port in outputs] != [f"tensor({each})" for each in names]:
                wrong.append((name, names, [port.type for port in outputs]))
            compared.add(name)
    assert wrong == []
    assert compared >= {"Attention", "BatchNormalization", "Dropout", "LayerNormalization", "MaxPool", "TopK", "Unique"}


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_classical_operators_give_float32_whatever_they_are_given(dtype):
    """But for Imputer, which keeps its input's type, and ZipMap, which takes only float32."""
    for operator, inputs, options in (case.values for case in test_operators.CLASSICAL):
        if inputs[0].dtype == np.float32 and not operator.endswith(("Imputer", "ZipMap")):
            model, _ = single(operator, *(np.zeros(x.shape, dtype) for x in inputs), **options)
            assert read(model).outputs[-1].type == "tensor(float)", operator


@pytest.mark.parametrize("operator", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_statistics_of_a_float16_normalisation_are_float32(operator):
    inputs = map(np.float16, (ROWS, floats(2, 3, 8, seed=1), GAIN))
    assert_agrees(*single(f"com.microsoft.{operator}", *inputs, fed=(0, 1), outputs=4), tolerance=2e-3)


def test_stash_type_is_the_type_of_the_statistics():
    doubles = np.float64(ROWS), np.float64(GAIN)
    assert_agrees(*single("LayerNormalization", *doubles, outputs=3, opset=12, stash_type=TensorProto.DOUBLE))
    model, _ = single("LayerNormalization", ROWS, GAIN, outputs=3, stash_type=TensorProto.BFLOAT16)
    assert [port.type for port in read(model).outputs] == ["tensor(float)", "tensor(bfloat16)", "tensor(bfloat16)"]


def loads(load, model):
    try:
        load(model)
    except VariantNeededError:
        pass
    except Exception as error:
        assert "stray" in str(error)
        return False
    return True


@pytest.mark.parametrize("stray", ["stray", "_stray", "__stray"])
def test_a_stray_attribute_is_ignored_wherever_onnx_runtime_ignores_it(stray):
    more = [("LayerNormalization", (ROWS, GAIN), {}), ("RMSNormalization", (ROWS, GAIN), {"opset": 23})]
    more += [("MeanVarianceNormalization", (ROWS[None],), {})]  # which comes from ONNX's function body
    examples = {(operator, options.get("opset")): (inputs, options) for operator, inputs, options in CASES + more}
    different = []
    for (operator, _), (inputs, options) in examples.items():
        model, _ = single(operator, *inputs, **options, **{stray: 1})
        if loads(read, model) != loads(peer_session, model):
            different.append(operator)
    assert different == []


def test_a_stray_attribute_is_not_taken_for_one_of_a_like_name():
    assert_agrees(*single("LayerNormalization", ROWS, GAIN, opset=12, epsion=0.5, Epsilon=0.5, Axis=1))


def test_a_stray_attribute_is_never_the_value_of_a_constant():
    assert run(parse("() => (float y) { y = Constant<note = 7.0, value = float {2}>() }"), {}) == [2]
    with pytest.raises(ModelError, match="it has no value"):
        read(parse("() => (float y) { y = Constant<note = 7.0>() }"))


def test_an_input_past_the_schema_is_refused():
    with pytest.raises(UnsupportedError, match="at most 1 inputs"):
        read(single("com.microsoft.QuickGelu", ROWS, ROWS)[0])

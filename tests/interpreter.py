"""Runs a graph in plain NumPy: the oracle for importers, passes and kernels.

It also checks that every value has the type and the shape that the graph claims for it.
"""

from importlib import import_module

import numpy as np

from cliffless.errors import InputError
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request, VariantNeededError
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import evaluate


def interpret(graph, inputs, objects=None):
    """The outputs of `graph` for a list of input arrays."""
    return _Run([] if objects is None else objects).graph(graph, [np.asarray(array) for array in inputs])


def interpret_model(model, feeds):
    """The outputs of a `Model` for inputs by name, as a session would give them."""
    objects = []

    def coded(direction, port, value):
        if "codec" not in port.details:
            return value
        return getattr(import_module("cliffless.runtime.boundary"), direction)(port.details, value, objects)

    results = interpret(model.graph, [coded("encode", port, feeds[port.name]) for port in model.inputs], objects)
    return [coded("decode", port, result) for port, result in zip(model.outputs, results)]


def interpret_file(data, feeds, path=None):
    """Reads a model's bytes, as a variant if it has to be, and runs it."""
    request = Request(path)
    while True:
        try:
            model = read_model(data, request)
        except VariantNeededError as needed:
            values = {name: np.asarray(feeds[name]) for name in needed.values}
            shapes = {name: np.shape(feeds[name]) for name in needed.shapes}
            assert len(values) > len(request.fixed_values) or len(shapes) > len(request.fixed_shapes)
            request = Request(path, fixed_values=values, fixed_shapes=shapes)
        else:
            return interpret_model(model, feeds)


class _Run:
    def __init__(self, objects):
        self.symbols, self.objects = {}, objects

    def size(self, dim):
        return sizes.evaluate(dim, self.symbols)

    def shape(self, value):
        return tuple(map(self.size, value.shape))

    def bind(self, values, arrays, is_open):
        for value, array in zip(values, arrays, strict=True):
            self.symbols.update({dim: size for dim, size in zip(value.shape, array.shape) if is_open(dim)})

    def is_unbound(self, dim):
        atom = sizes.as_atom(dim)
        return atom is not None and atom.kind == "symbol" and dim not in self.symbols

    def graph(self, graph, inputs):
        self.bind(graph.inputs, inputs, self.is_unbound)
        for value, array in zip(graph.inputs, inputs):
            if (array.dtype, array.shape) != (value.dtype, self.shape(value)):
                raise InputError(f"input {value.name!r} must be {value}, got {array.dtype}{list(array.shape)}")
        known = dict(zip(graph.inputs, inputs))

        def read(values):
            return [known[value] if value.constant is None else value.constant for value in values]

        for node in graph.nodes:
            for value, array in zip(node.outputs, self.node(node, read(node.inputs)), strict=True):
                assert (array.dtype, array.shape) == (value.dtype, self.shape(value)), (node, array.dtype, array.shape)
                known[value] = array
        return read(graph.outputs)

    def node(self, node, inputs):
        where = f"{node.sources[0]}: " if node.sources else ""
        match node.primitive:
            case p.Require(condition, message, values):
                if not self.size(condition):
                    raise InputError(where + message.format(*map(self.size, values)))
                return []
            case p.ReadSizes(symbols):
                self.symbols.update(zip(symbols, map(int, inputs[0].flat), strict=True))
                return []
            case p.If(if_true, if_false):
                results = self.graph(if_true if inputs[0] else if_false, inputs[1:])
                for value, a, b, array in zip(node.outputs, if_true.outputs, if_false.outputs, results):
                    axes = zip(value.shape, a.shape, b.shape, array.shape)
                    self.symbols.update({dim: size for dim, first, second, size in axes if first != second})
                return results
            case p.Loop():
                return self.loop(node, inputs)
            case p.Host(function, attributes, binds):
                results = import_module("cliffless.runtime.host").call(function, inputs, attributes, self.objects)
                self.bind(node.outputs, results, binds.__contains__)
                return results
        try:
            return [evaluate(node.primitive, inputs, self.shape(node.output), node.output.dtype, self.size)]
        except IndexError as error:
            raise InputError(f"{where}{error}") from error

    def loop(self, node, inputs):
        loop, (most_trips, go_on, *rest) = node.primitive, inputs
        carried, outer, stacks = rest[: loop.carried], rest[loop.carried :], []
        while True:
            self.bind(node.outputs[: loop.carried], carried, loop.varying.__contains__)
            if not go_on or len(stacks) >= most_trips:
                break
            go_on, *results = self.graph(loop.body, [np.array(len(stacks), np.int64), *carried, *outer])
            carried = results[: loop.carried]
            stacks.append(results[loop.carried :])
        self.symbols[loop.trips] = len(stacks)
        if not stacks:
            return carried + [np.empty(self.shape(value), value.dtype) for value in node.outputs[loop.carried :]]
        if any(len({item.shape for item in column}) > 1 for column in zip(*stacks)):
            raise InputError("a loop's stacked items differ in shape")
        return carried + [np.stack(column) for column in zip(*stacks)]

"""A decoder's own ONNX export, cut down to be a fair peer for PGD.

It has what no exporter of torch modules writes: an explicit backward pass, and Adam in a `Loop`.
"""

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from pycsgan import Decoder
from pycsgan.onnx.translation import translate


def loop_graph(decoder: Decoder, frames: int) -> bytes:
    """From `y` to the images `x` alone, with static shapes."""
    model = translate(decoder.program)
    graph = model.graph
    graph.node.insert(0, helper.make_node("Identity", ["y"], [graph.input[0].name]))
    graph.node.append(helper.make_node("Identity", [graph.output[0].name], ["x"]))
    graph.input[0].name, graph.output[0].name = "y", "x"
    del graph.output[1:]
    _drop_unused(graph)

    bodies = [node.attribute[0].g for node in graph.node if node.op_type == "Loop"]
    for scope in (graph, *bodies):
        for value in (*scope.input, *scope.output):
            if axes := value.type.tensor_type.shape.dim:
                axes[0].dim_value = frames
    # ONNX Runtime fuses and blocks a loop's convolutions only if the loop holds their weights.
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for body in bodies:
        _take_constants(body, constants)
    return model.SerializeToString()


def _inputs(node: NodeProto) -> set[str]:
    inner = (_inputs(each) for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*inner)


def _drop_unused(graph: GraphProto) -> None:
    needed = {graph.output[0].name}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed |= _inputs(graph.node[index])


def _take_constants(body: GraphProto, constants: dict[str, np.ndarray]) -> None:
    names = {name for node in body.node for name in node.input if name in constants}
    local = {name: f"{body.name}/{name}" for name in sorted(names)}
    body.initializer.extend(numpy_helper.from_array(constants[n], local[n]) for n in local)
    for node in body.node:
        node.input[:] = [local.get(name, name) for name in node.input]

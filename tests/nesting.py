"""Moves all nodes of a model into a subgraph or a function, without changing what it computes."""

import onnx
from onnx import TensorProto, helper


def _body(graph, name, inputs=()):
    return helper.make_graph(graph.node, name, inputs, graph.output, value_info=graph.value_info)


def _replace_nodes(graph, nodes):
    graph.ClearField("value_info")
    graph.ClearField("node")
    graph.node.extend(nodes)
    for info in graph.output:
        info.name += "_outer"


def _outer_names(graph):
    return [f"{info.name}_outer" for info in graph.output]


def _constant(name, dtype, value):
    return helper.make_node("Constant", [], [name], value=helper.make_tensor(name, dtype, [], [value]))


def in_branches(model):
    graph = model.graph
    branches = {name: _body(graph, name) for name in ("then_branch", "else_branch")}
    choice = helper.make_node("If", ["chosen"], _outer_names(graph), **branches)
    graph.input.append(helper.make_tensor_value_info("chosen", TensorProto.BOOL, []))
    graph.initializer.append(helper.make_tensor("chosen", TensorProto.BOOL, [], [True]))
    _replace_nodes(graph, [choice])
    return model


def in_loop(model):
    """The loop runs once, and a Gather takes the axis of its steps away again."""
    graph = model.graph
    counter = helper.make_tensor_value_info("step_number", TensorProto.INT64, [])
    go, go_on = (helper.make_tensor_value_info(name, TensorProto.BOOL, []) for name in ("go", "go_on"))
    body = _body(graph, "body", [counter, go])
    body.node.append(helper.make_node("Identity", ["go"], ["go_on"]))
    body.output.insert(0, go_on)
    stacked = [f"{info.name}_stacked" for info in graph.output]
    nodes = [_constant("once", TensorProto.INT64, 1), _constant("first_step", TensorProto.INT64, 0)]
    nodes.append(helper.make_node("Loop", ["once", ""], stacked, body=body))
    nodes += [helper.make_node("Gather", [s, "first_step"], [o]) for s, o in zip(stacked, _outer_names(graph))]
    _replace_nodes(graph, nodes)
    return model


def in_function(model):
    graph = model.graph
    inputs, outputs = [info.name for info in graph.input], [info.name for info in graph.output]
    weights = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
    nodes = [*weights, *graph.node]
    function = helper.make_function("nest", "all", inputs, outputs, nodes, model.opset_import)
    function.value_info.extend(graph.value_info)
    model.functions.append(function)
    model.opset_import.append(onnx.OperatorSetIdProto(domain="nest", version=1))
    graph.ClearField("initializer")
    _replace_nodes(graph, [helper.make_node("all", inputs, _outer_names(graph), domain="nest")])
    return model

"""Puts one kind of fault into a sound model. Each function edits it in place, and says whether it found a place."""

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

FAULTS = {}


def fault(function):
    FAULTS[function.__name__.replace("_", " ")] = function
    return function


def _default_import(model):
    return next((entry for entry in model.opset_import if entry.domain == ""), None)


def _schemas(model):
    """Each standard node with its schema."""
    opset = _default_import(model)
    for node in model.graph.node if opset else ():
        if not node.domain and onnx.defs.has(node.op_type, opset.version):
            yield node, onnx.defs.get_schema(node.op_type, opset.version)


def _versions(op):
    return [schema for schema in _HISTORY if schema.name == op]


_HISTORY = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]


def _operands(model):
    """Each weight that one node reads once: the node, its schema, the formal input and the weight."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    reads = [name for node in model.graph.node for name in node.input]
    for node, schema in _schemas(model):
        for index, name in enumerate(node.input):
            if name in weights and reads.count(name) == 1:
                yield node, schema, schema.inputs[min(index, len(schema.inputs) - 1)], weights[name]


def _change_operand(model, applies, change):
    for _, schema, formal, tensor in _operands(model):
        if applies(schema, formal, tensor):
            tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))
            return True
    return False


def _types(schema, formal):
    found = [c.allowed_type_strs for c in schema.type_constraints if c.type_param_str == formal.type_str]
    return set(found[0] if found else [formal.type_str])


def _is_parameter(schema, formal):
    return _types(schema, formal) <= {"tensor(int32)", "tensor(int64)"} and "ind" not in formal.name.lower()


@fault
def unsorted_nodes(model):
    model.graph.node.reverse()
    return len(model.graph.node) > 1


@fault
def duplicate_node_names(model):
    for node in model.graph.node:
        node.name = "node"
    return len(model.graph.node) > 1


@fault
def node_defined_twice(model):
    model.graph.node.append(model.graph.node[-1])
    return True


@fault
def misspelled_import(model):
    entry = _default_import(model)
    if entry:
        entry.domain = "onnx"
    return entry is not None


@fault
def conflicting_import(model):
    entry = _default_import(model)
    model.opset_import.add(domain="", version=1)
    return entry is not None and entry.version > 1


@fault
def missing_import(model):
    model.ClearField("opset_import")
    return True


@fault
def ir_version_too_old(model):
    model.ir_version = 3
    return bool(model.graph.initializer)


@fault
def ir_version_too_new(model):
    model.ir_version = 99
    return True


@fault
def empty_graph_name(model):
    model.graph.name = ""
    return True


@fault
def untyped_output(model):
    model.graph.output[0].ClearField("type")
    return True


@fault
def attribute_for_input(model):
    for node, _, formal, tensor in _operands(model):
        old = [s.attributes[formal.name] for s in _versions(node.op_type) if formal.name in s.attributes]
        array = numpy_helper.to_array(tensor)
        if old and array.size and array.dtype in (np.int64, np.float32):
            is_list = old[0].type in (AttributeProto.INTS, AttributeProto.FLOATS)
            if is_list or array.size == 1:
                node.attribute.append(
                    helper.make_attribute(formal.name, array.ravel().tolist() if is_list else array.item())
                )
                node.input[list(node.input).index(tensor.name)] = ""
                while not node.input[-1]:
                    node.input.pop()
                model.graph.initializer.remove(tensor)
                return True
    return False


@fault
def input_for_attribute(model):
    for node, schema in _schemas(model):
        for later in _versions(node.op_type):
            names = [formal.name for formal in later.inputs]
            for attribute in node.attribute if later.since_version > schema.since_version else ():
                if attribute.name in names and names.index(attribute.name) >= len(node.input):
                    value = np.array(helper.get_attribute_value(attribute))
                    value = value.astype(np.float32) if value.dtype.kind == "f" else value
                    model.graph.initializer.append(numpy_helper.from_array(value, "moved"))
                    node.input.extend([""] * (names.index(attribute.name) - len(node.input)) + ["moved"])
                    node.attribute.remove(attribute)
                    return True
    return False


@fault
def attribute_of_wrong_type(model):
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.type == AttributeProto.INT and abs(attribute.i) < 1 << 24:
            attribute.CopyFrom(helper.make_attribute(attribute.name, float(attribute.i)))
            return True
        if attribute.type == AttributeProto.FLOAT and attribute.f.is_integer():
            attribute.CopyFrom(helper.make_attribute(attribute.name, int(attribute.f)))
            return True
    return False


@fault
def obsolete_attribute(model):
    for node, schema in _schemas(model):
        if schema.since_version > 5 and any("consumed_inputs" in s.attributes for s in _versions(node.op_type)):
            node.attribute.append(helper.make_attribute("consumed_inputs", [0]))
            return True
    return False


@fault
def operator_newer_than_opset(model):
    """Only where the operator has one version, as the stamp otherwise held its meaning."""
    versions = _versions(model.graph.node[0].op_type)
    if len(model.graph.node) > 1 or len(versions) != 1 or versions[0].since_version < 8:
        return False
    _default_import(model).version = versions[0].since_version - 1
    return True


@fault
def double_beside_float(model):
    def applies(schema, formal, tensor):
        return tensor.data_type == TensorProto.FLOAT and formal.type_str == schema.inputs[0].type_str

    return _change_operand(model, applies, lambda array: array.astype(np.float64))


@fault
def mixed_integers(model):
    def applies(schema, formal, tensor):
        narrow = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.INT32)
        return tensor.data_type in narrow and formal.type_str == schema.inputs[0].type_str

    return _change_operand(model, applies, lambda array: array.astype(np.int64))


@fault
def int32_for_int64(model):
    def applies(schema, formal, tensor):
        return (
            _types(schema, formal) == {"tensor(int64)"} and abs(numpy_helper.to_array(tensor)).max(initial=0) < 1 << 31
        )

    return _change_operand(model, applies, lambda array: array.astype(np.int32))


@fault
def number_for_bool(model):
    return _change_operand(
        model, lambda s, f, _: _types(s, f) == {"tensor(bool)"}, lambda array: array.astype(np.uint8)
    )


@fault
def vector_for_scalar(model):
    return _change_operand(model, lambda s, f, t: _is_parameter(s, f) and not t.dims, lambda array: array[None])


@fault
def scalar_for_vector(model):
    return _change_operand(
        model, lambda s, f, t: _is_parameter(s, f) and t.dims == [1], lambda array: array.reshape(())
    )


@fault
def extra_axis(model):
    return _change_operand(model, lambda s, f, t: _is_parameter(s, f) and len(t.dims) == 1, lambda array: array[None])


@fault
def scale_in_broadcast_shape(model):
    node, rank = model.graph.node[0], len(model.graph.input[0].type.tensor_type.shape.dim) if model.graph.input else 0
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type not in ("QuantizeLinear", "DequantizeLinear") or "block_size" in attributes or rank < 2:
        return False
    shape = [1] * rank
    shape[attributes["axis"].i if "axis" in attributes else 1] = -1
    for tensor in model.graph.initializer:
        tensor.dims[:] = numpy_helper.to_array(tensor).reshape(shape).shape
    if "axis" in attributes:
        node.attribute.remove(attributes["axis"])
    return True


@fault
def minus_one_in_expand(model):
    return _change_operand(
        model,
        lambda schema, _, tensor: schema.name == "Expand" and 1 in numpy_helper.to_array(tensor),
        lambda array: np.where(array == 1, -1, array),
    )


@fault
def wrong_declared_size(model):
    dims = model.graph.output[0].type.tensor_type.shape.dim
    if dims:
        dims[-1].dim_value += 7
    return bool(dims)


@fault
def opset_stamp_too_new(model):
    """Only where the nodes are as the newest opset has them."""
    newest = onnx.defs.onnx_opset_version()
    schemas = [schema for _, schema in _schemas(model)]
    if len(schemas) != 1 or len(model.graph.node) != 1 or any(a.HasField("g") for a in model.graph.node[0].attribute):
        return False
    _default_import(model).version = newest + 3
    return onnx.defs.get_schema(schemas[0].name, newest).since_version == schemas[0].since_version

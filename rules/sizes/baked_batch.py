from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Condition, Context, Dim, Edit, Node, Problem, Repair, Rule, algebra


class BakedBatch(Rule):
    """A Reshape holds the batch size of the traced example, and the model's batch is dynamic.

    It fires where the Reshape or its readers work at that size alone, or where the declared outputs keep the batch
    that the Reshape folds away. A traced length is treated alike.

        before: y = Reshape(x[N, 3, 2, 2], {1, 12})
        after:  y = Reshape(x, {0, 12})

    Safety: unsafe. It overrides a constant of the graph. The results stay the same at the traced size.
    """

    name = "baked-batch"
    operators = ("Reshape",)
    faults = (None,)
    cures = ("The input tensor cannot be reshaped to the requested shape",)

    def match(self, node: Node, context: Context) -> Problem | None:
        data, output, target = node.inputs[0].fact, node.outputs[0], node.integers("shape")
        if (
            not target
            or not data.shape
            or data.static_shape is not None
            or node.scope.is_dead
            or output.fact.shape is None
        ):
            return None
        pinned = any(condition.relation == "==" and condition.on_inputs for condition in node.conditions)
        if (not pinned and (target[0] < 1 or not algebra.is_input_symbol(data.shape[0]))) or (
            0 in target and node.attr("allowzero")
        ):
            return None
        for freed, dims in _freed(data.shape, target, pinned=pinned):
            if pinned or _is_better(node, target, dims, context):
                return _problem(node, target, freed, dims)
        return None


def _freed(source: tuple[Dim, ...], target: list[int], *, pinned: bool) -> Iterator[tuple[list[int], list[Dim]]]:
    """Targets that hold at every size, each with the shape that it gives."""
    copyable = [axis for axis, (dim, size) in enumerate(zip(source, target)) if size > 0 and not isinstance(dim, int)]
    options = [
        [0 if axis in axes else size for axis, size in enumerate(target)] for axes in (copyable[:1], copyable) if axes
    ]
    if pinned and -1 not in target:
        options += [[-1 if place == axis else size for place, size in enumerate(target)] for axis in range(len(target))]
    for option in options if pinned else options[:1]:
        dims = [source[axis] if size == 0 else size for axis, size in enumerate(option)]
        rest = algebra.exact_quotient(algebra.product(source), algebra.product(dim for dim in dims if dim != -1))
        if rest is None or algebra.denominator(rest) != 1 or (rest != 1 and -1 not in option):
            continue
        if -1 in target or -1 not in option or _keeps_axes(source, option):
            yield option, [rest if dim == -1 else dim for dim in dims]


def _keeps_axes(source: tuple[Dim, ...], option: list[int]) -> bool:
    """Whether the -1 stands where the dynamic axes of the source are."""
    first = next(axis for axis, dim in enumerate(source) if not isinstance(dim, int))
    return bool(algebra.product(option[: option.index(-1)]) == algebra.product(source[:first]))


def _is_better(node: Node, target: list[int], dims: list[Dim], context: Context) -> bool:
    output = node.outputs[0]
    now, then = context.trial({output: output.fact}), context.trial({output: output.fact.with_shape(dims)})
    if (then.faults, then.forced_sizes, then.outputs) != (now.faults, now.forced_sizes, now.outputs):
        return then < now and then.outputs <= now.outputs
    # [2, -1, d] from [N, d] splits a batch of pairs on purpose.
    splits = len(target) > (node.inputs[0].fact.rank or 0) and -1 in target and dims[target.index(-1)] == 1
    return not splits and any(condition.relation == "%" for condition in node.conditions)


def _problem(node: Node, target: list[int], freed: list[int], dims: list[Dim]) -> Problem:
    def apply(edit: Edit) -> None:
        if node.attr("allowzero"):
            edit.set_attr(node, "allowzero", 0)
        edit.set_operand(node, "shape", freed)

    traced = tuple(Condition("==", dim, size) for dim, size, new in zip(dims, target, freed) if size != new)
    caution = f"the results change unless {' and '.join(map(str, traced))}"
    message = f"its shape {target} holds a traced size, and its input {node.inputs[0].fact} is dynamic"
    return Problem(message, Repair(f"reshape to {freed}, which takes the size from the data", apply, caution, traced))

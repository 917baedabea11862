from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule

from ..axes import reshaped, with_axes, without_axes


class StftSignal(Rule):
    """The signal of an STFT lacks its batch axis or its last axis. The spec wants `[batch, length, 1]`.

    `torch.onnx.export(..., dynamo=False)` writes `torch.stft` that way. onnxruntime forgives it, and tract does not.
    A last axis of size 2 is a length wherever a frame fits into it. Where the readers expect no batch axis, a Squeeze
    follows.

        before: y = STFT(x[batch, length], step, window)
        after:  y = STFT(Unsqueeze(x, {2}), step, window)

    Safety: safe. The samples stay as they are.
    """

    name = "stft-signal"
    order = Phase.SPECIFIC
    operators = ("STFT",)
    faults = ("rank",)
    cures = ("Impossible to unify 2 with 3", "Input 0 (signal) must have rank 3")

    def match(self, node: Node, context: Context) -> Problem | None:
        signal, output = node.inputs[0], node.outputs[0]
        found, shape = signal.fact, signal.fact.shape or ()
        if len(shape) == 1:
            wanted = with_axes(found, [0, 2])
        elif len(shape) == 2:
            wanted = with_axes(found, [2])
            if shape[1] in (1, 2) and node in context.trial({signal: wanted}, node).faulty:
                wanted = with_axes(found, [0])
        elif len(shape) == 3 and shape[1] == 1:
            wanted = found.with_shape([shape[0], shape[2], 1])
        else:
            return None
        unbatched = False
        if len(shape) == 1 or wanted.shape == (1, *shape):
            (result,) = context.trial({signal: wanted}, node).results
            unbatched = result.shape is not None and context.trial({output: without_axes(result, [0])}) < context.trial(
                {output: result}
            )

        def apply(edit: Edit) -> None:
            edit.change_input(node, 0, lambda value: reshaped(edit, value, found, wanted))
            if unbatched:
                edit.change_output(node, 0, lambda value: edit.squeeze(value, [0]))

        summary = f"unsqueeze it to {wanted}" + (", and squeeze the batch from the result" if unbatched else "")
        return Problem(f"the signal {signal.name!r} is {found}, and must be [batch, length, 1]", Repair(summary, apply))

from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule


class UnbatchedBoxes(Rule):
    """NonMaxSuppression is given the boxes and scores of one image, without the axes for the batch and the class.

        before: y = NonMaxSuppression(boxes[M, 4], scores[M])
        after:  y = NonMaxSuppression(boxes[1, M, 4], scores[1, 1, M])

    Safety: safe. Scores whose last axis is not that of the boxes are refused.
    """

    name = "unbatched-boxes"
    order = Phase.SPECIFIC
    operators = ("NonMaxSuppression",)
    faults = ("rank",)
    cures = ("boxes must be a 3D tensor",)

    def match(self, node: Node, context: Context) -> Problem | None:
        boxes, scores = (value.fact.shape or () for value in node.inputs[:2])
        if node.fault is None or len(boxes) not in (2, 3) or not 1 <= len(scores) <= 3:
            return None
        if boxes[:-2] not in ((), (1,)) or (len(scores) > 1 and scores[-1] != boxes[-2]):
            return None

        def add_axes(edit: Edit) -> None:
            for index, shape in enumerate((boxes, scores)):
                if len(shape) < 3:
                    edit.unsqueeze_input(node, index, range(3 - len(shape)))

        return Problem(node.fault.message, Repair("add the leading axes", add_axes))

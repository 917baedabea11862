from __future__ import annotations

from fixer.plugin import Context, Meaning, Node, Phase, Problem, Repair, Rule, Scope, replacing


class OnlyBranch(Rule):
    """The branches of an If give other ranks, and the model can run behind only one of them.

    TorchScript writes such an If for `squeeze(dim)` and for tests of a rank. Runtimes that need every rank when they
    load a model refuse it. The branch is inlined, also where the facts decide the condition, but only for a target
    that fails on the model.

        before: y = LSTM(If(Shape(x)[-1] == 1, Squeeze(x, {-1}), x), ...)
        after:  y = LSTM(Squeeze(x, {-1}), ...)

    Safety: safe. On an input that took the other branch the model stopped, and it still does.
    """

    name = "only-branch"
    is_workaround = True
    order = Phase.SEARCH
    operators = ("If",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        ranks = [[port.value.fact.rank for port in body.outputs] for body in node.bodies]
        decided = [body for body in node.bodies if body.guard == 1]
        # `constant-if` takes a decided one whose branches both work.
        if ranks[0] == ranks[1] or (decided and None not in (*ranks[0], *ranks[1])):
            return None
        running = decided or [body for body in node.bodies if not _stops_behind(body, node, context)]
        if len(running) != 1:
            return None
        (branch,) = running
        why = "its condition is the same in every run" if decided else "the model stops behind its other branch"
        inline = replacing(node, lambda op: op.inline(branch, []))
        return Problem(why, Repair(f"inline its {branch.title}", inline, meaning=Meaning.WHOLE_MODEL))


def _stops_behind(body: Scope, node: Node, context: Context) -> bool:
    """Whether a node that always runs after the If breaks on what this branch gives."""
    evidence = context.trial({output: port.value.fact for output, port in zip(node.outputs, body.outputs) if output})
    return any(faulty.scope is node.scope for faulty in evidence.faulty)

from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Model, ModelRule, Phase, Problem


class UndefinedValue(ModelRule):
    """A node reads, or a graph returns, a name that nothing defines.

        before: y = Add(x, bias), with no input, initializer or node for bias
        after:  nothing is written

    Safety: it changes nothing. The value cannot be recovered from the file.
    """

    name = "undefined-value"
    order = Phase.WIDENING
    cures = ("is not output of any previous nodes", "is not a graph input, initializer, or output of a previous node")

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in model.scopes():
            for node in scope:
                for value in node.inputs:
                    if not value.is_defined and value:
                        advice = "add it as an input or an initializer, or export again"
                        yield Problem(f"it reads {value.name!r}, which nothing defines", advice=advice, node=node)
            for port in scope.outputs:
                if not port.value.is_defined:
                    name, advice = port.value.name, "remove the output, or give it the name of the value that is meant"
                    yield Problem(f"the output {name!r} is never made", advice=advice, scope=scope, subject=name)

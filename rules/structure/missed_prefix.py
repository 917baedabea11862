from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Edit, Meaning, Model, ModelRule, Phase, Problem, Repair, Value

from ..scopes import outer_values


class MissedPrefix(ModelRule):
    """A tool gave every name a prefix, and missed the subgraphs that read those names.

        before: pre_h = Relu(pre_x); If { a = Neg(h) }
        after:  pre_h = Relu(pre_x); If { a = Neg(pre_h) }

    Safety: unsafe. One prefix must explain every undefined name, but the file does not prove it.
    """

    name = "missed-prefix"
    order = Phase.FORM
    cures = ("is not output of any previous nodes",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        lost: dict[Value, dict[str, Value]] = {}
        for scope in model.scopes():
            if scope.parent is not None:
                read = [*(value for node in scope for value in node.inputs), *(port.value for port in scope.outputs)]
                if undefined := [value for value in read if value and not value.is_defined]:
                    lost |= dict.fromkeys(undefined, outer_values(scope))
        options = [{n.removesuffix(v.name) for n in outer if n.endswith(v.name)} for v, outer in lost.items()]
        prefixes = set.intersection(*options) - {""} if options else set()
        if len(prefixes) != 1:
            return
        (prefix,) = prefixes

        def reconnect(edit: Edit) -> None:
            for value, outer in lost.items():
                edit.merge(value, outer[prefix + value.name])

        caution = "the names are matched by their spelling"
        repair = Repair(f"put {prefix!r} before them", reconnect, caution, meaning=Meaning.WHOLE_MODEL)
        names = ", ".join(repr(value.name) for value in list(lost)[:4])
        yield Problem(f"subgraphs read {names}, which exist only with the prefix {prefix!r}", repair, subject=names)

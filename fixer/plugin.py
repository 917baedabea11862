"""The interface for rules, our own and third parties' alike. docs/writing-a-rule.md explains it."""

from typing import TYPE_CHECKING

from . import deferred as _deferred
from .building.builder import Builder, known, replacing
from .building.size_nodes import Size, SizeNodes
from .building.zeros import misread_sizes
from .errors import Inapplicable
from .freeing.planner import Stuck, batch_among
from .graph import convert, dtypes, operands, schemas
from .graph.commit import node_proto
from .graph.dtypes import Array
from .graph.edit import Edit, counting
from .graph.facts import FAULTY, FED, OVERRIDABLE, Fact, declared_text, shape_text, to_type
from .graph.versions import Form, step_down, step_up
from .graph.view import Model, Node, Port, Scope, Value
from .graph.writer import END
from .inference import attribute_values, contracts, ranges
from .inference.fallback import needs_contents
from .inference.operators import Trait, has_trait
from .inference.operators.spatial import windows
from .inference.symbols import is_placeholder
from .inference.trial import Evidence
from .legalize.lowering import lowering, require
from .retyping.places import tied_outputs
from .retyping.retyper import Retyper
from .rewriter.context import Context
from .rewriter.patterns import Pattern
from .rewriter.rule import BaseRule, Meaning, ModelRule, Phase, Problem, Repair, Rule, RunContext, RunRule
from .runtimes.complaints import FailureKind
from .runtimes.runtime import Runtime
from .runtimes.worker import RunError
from .sizes import algebra as _arithmetic
from .sizes.algebra import Dim
from .sizes.conditions import Condition

if TYPE_CHECKING:
    from .sizes import exported as algebra
else:
    algebra = _deferred.module("fixer.sizes.exported", {k: v for k, v in vars(_arithmetic).items() if k[0].islower()})

__all__ = [
    "END",
    "FAULTY",
    "FED",
    "OVERRIDABLE",
    "Array",
    "BaseRule",
    "Builder",
    "Condition",
    "Context",
    "Dim",
    "Edit",
    "Evidence",
    "Fact",
    "FailureKind",
    "Form",
    "Inapplicable",
    "Meaning",
    "Model",
    "ModelRule",
    "Node",
    "Pattern",
    "Phase",
    "Port",
    "Problem",
    "Repair",
    "Retyper",
    "Rule",
    "RunContext",
    "RunError",
    "RunRule",
    "Runtime",
    "Scope",
    "Size",
    "SizeNodes",
    "Stuck",
    "Trait",
    "Value",
    "algebra",
    "attribute_values",
    "batch_among",
    "contracts",
    "convert",
    "counting",
    "declared_text",
    "dtypes",
    "has_trait",
    "is_placeholder",
    "known",
    "lowering",
    "misread_sizes",
    "needs_contents",
    "node_proto",
    "operands",
    "ranges",
    "replacing",
    "require",
    "schemas",
    "shape_text",
    "step_down",
    "step_up",
    "tied_outputs",
    "to_type",
    "windows",
]

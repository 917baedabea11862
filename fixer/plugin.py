"""The interface for rules, our own and third parties' alike. docs/writing-a-rule.md explains it."""

from .engine.context import Context
from .engine.rule import ModelRule, Problem, Repair, Rule
from .graph import convert, dtypes, operands, schemas
from .graph.edit import Edit, counting
from .graph.facts import FAULTY, FED, OVERRIDABLE, Fact, declared_text, shape_text
from .graph.view import Model, Node, Port, Scope, Value
from .inference import contracts
from .inference.fallback import needs_contents
from .inference.operators.spatial import windows
from .inference.symbols import is_placeholder
from .inference.trial import Evidence
from .sizes import algebra
from .sizes.algebra import Dim
from .sizes.conditions import Condition

__all__ = [
    "FAULTY",
    "FED",
    "OVERRIDABLE",
    "Condition",
    "Context",
    "Dim",
    "Edit",
    "Evidence",
    "Fact",
    "Model",
    "ModelRule",
    "Node",
    "Port",
    "Problem",
    "Repair",
    "Rule",
    "Scope",
    "Value",
    "algebra",
    "contracts",
    "convert",
    "counting",
    "declared_text",
    "dtypes",
    "is_placeholder",
    "needs_contents",
    "operands",
    "schemas",
    "shape_text",
    "windows",
]

"""What a rule may ask of the engine."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from ..graph import convert
from ..graph.facts import Fact
from ..graph.view import Fault, Model, Node, Value
from ..inference.claims import Claims
from ..inference.symbols import Symbols
from ..inference.trial import Evidence, fault_at, trial
from ..inference.walker import Inference
from ..options import Options
from ..runtimes.kernels import Kernels
from ..runtimes.worker import Workers
from ..sizes.conditions import Condition


class Context:
    """Lives for one sweep."""

    def __init__(self, inference: Inference, options: Options, workers: Workers) -> None:
        self._inference = inference
        self._workers = workers
        self._obstacles: dict[tuple[int, str], str | None] = {}
        self._for_onnxruntime = "onnxruntime" in options.rule_targets
        self.model: Model = inference.model
        self.symbols: Symbols = inference.symbols
        self.targets = options.targets
        self.unsafe = options.unsafe
        self.annotate = options.annotate
        self.conditions: dict[Condition, Node] = {}
        """What the nodes so far need of the sizes, and the first node that needs each."""

    def trial(self, facts: Mapping[Value, Fact], reader: Node | None = None) -> Evidence:
        """What would speak against the values having these facts, for one reader or for all."""
        return trial(self._inference, facts, reader)

    def fault_at(self, node: Node, opset: int) -> Fault | None:
        """The node's fault if it were written in another opset."""
        return fault_at(self._inference, node, opset)

    @cached_property
    def claims(self) -> Claims:
        return Claims(self.model, self.symbols, list(self.conditions))

    @cached_property
    def onnxruntime(self) -> Kernels | None:
        """What the installed onnxruntime can do, where it is a target."""
        return Kernels.installed(self._workers) if self._for_onnxruntime else None

    def opset_obstacle(self, opset: int, domain: str = "") -> str | None:
        """Why the model cannot be converted to this opset, if it cannot."""
        if (opset, domain) not in self._obstacles:
            newest = self.onnxruntime.newest_opset(domain) if self.onnxruntime else None
            too_new = f"the installed onnxruntime stops at opset {newest}" if newest and opset > newest else None
            self._obstacles[opset, domain] = too_new or convert.obstacle(self.model, domain, opset)
        return self._obstacles[opset, domain]

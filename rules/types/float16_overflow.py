from __future__ import annotations

from fixer.plugin import BaseRule


class Float16Overflow(BaseRule):
    """A value overflows or vanishes in real float16 arithmetic, and the outputs suffer.

    A CPU hides this by computing in float32. So the model is run in float32, and again with the range of float16 on
    the values that leave it. On given `--inputs` a harm is a fault, and on generated ones a note. The nodes that make
    and read those values then compute in float32, with Casts at the edges. Weights, inputs and outputs keep their
    types. A constant that the conversion turned into infinity or zero is taken from `--against`.

        before: s = Sqrt(ReduceMean(Pow(h, 2))), all in float16
        after:  s = Cast<to = float16>(Sqrt(ReduceMean(Pow(Cast<to = float>(h), 2))))

    Safety: safe. The result must give what the model gives when all of it is computed in float32.
    """

    name = "float16-overflow"

"""The long run of the differential test: random graphs from the operator schemas, each under a random demand.

python -m benchmarks.differential [COUNT [FIRST_SEED]]
"""

import subprocess
import sys
from collections import Counter

import onnx

from fixer.runtimes.installed import shared_workers
from fixer.text import one_line
from tests import differential

_CRASHED = "onnxruntime ends the process"


def run(first, end):
    """One line for each seed. It goes on in this process until a kernel kills that."""
    with shared_workers():
        for seed in range(first, end):
            try:
                verdict, model, demand, reason = differential.verdict(seed)
            except Exception as error:
                verdict, details = "error", repr(error)
            else:
                details = f"{demand} {one_line(str(reason), 330)} {one_line(onnx.printer.to_text(model), 900)}"
            print(f"{seed}\t{verdict}\t{details if verdict != differential.RIGHT else ''}", flush=True)


def main(count="5000", first="0"):
    counts, seed, end = Counter(), int(first), int(first) + int(count)
    while seed < end:
        code = f"from benchmarks.differential import run; run({seed}, {end})"
        with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout:
                seed, verdict = seed + 1, line.split("\t")[1]
                counts[verdict] += 1
                if verdict != differential.RIGHT:
                    print(line, end="", flush=True)
        if seed < end:
            print(f"{seed}\t{_CRASHED}", flush=True)
            counts[_CRASHED] += 1
            seed += 1
    print(dict(counts))
    return counts[differential.WRONG] + counts["error"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

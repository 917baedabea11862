"""Runs `fix` and its peers as whole processes, in turn, and prints the ratios beside their goals.

python -m benchmarks.speed FOLDER [ROUNDS]

onnxslim, onnxsim and polygraphy must be on the PATH, and onnxscript installed. FOLDER needs 12 GB.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from . import large_models, published

COMMANDS = {
    "fix": "fix IN OUT",
    "static": "fix IN OUT --verify static",
    "onnxslim": "onnxslim IN OUT",
    "onnxsim": "onnxsim IN OUT",
    "polygraphy": "polygraphy surgeon sanitize IN --toposort --cleanup -o OUT",
    "onnxscript": "PYTHON -c OPTIMIZE IN OUT",
    "cp": "cp DATA OUT",
}
PEERS = ("onnxslim", "onnxsim", "polygraphy", "onnxscript")
COMMANDS["static for tract"] = COMMANDS["static"] + " --target tract"
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
COMMANDS["pin"] = "fix IN OUT" + "".join(f" --shape {name}=1,128" for name in _TEXT_INPUTS)
COMMANDS["onnxsim, pinning"] = "onnxsim IN OUT --overwrite-input-shape" + "".join(f" {n}:1,128" for n in _TEXT_INPUTS)
_OPTIMIZE = (
    "import sys, onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(sys.argv[1])), sys.argv[2])"
)
# A child starts with its parent's peak memory, so a small process stands between.
_PEAK_KIB = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def once(tool, model, folder):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        places = {"IN": model, "OUT": Path(scratch, "out.onnx"), "DATA": f"{model}.data"}
        places |= {"PYTHON": sys.executable, "OPTIMIZE": _OPTIMIZE}
        arguments = [sys.executable, "-SEc", _PEAK_KIB, *(places.get(word, word) for word in COMMANDS[tool].split())]
        subprocess.run("sync", check=True)
        start = time.perf_counter()
        # Some peers dump a copy of the model into their working directory.
        ended = subprocess.run(arguments, capture_output=True, text=True, cwd=scratch)
        seconds = time.perf_counter() - start
    if ended.returncode and tool not in PEERS:
        sys.exit(f"{tool} fails on {model}: {ended.stderr}")
    return Cost(float("inf"), 0) if ended.returncode else Cost(seconds, int(ended.stdout) * 1024 / 1e6)


def measured(tools, model, folder, rounds):
    """The median cost of each tool. One that fails counts as endlessly slow."""
    runs = [[once(tool, model, folder) for tool in tools] for _ in range(rounds)]
    costs = {tool: Cost(*map(statistics.median, zip(*own))) for tool, own in zip(tools, zip(*runs))}
    print(
        model,
        *(f"{tool} {c.seconds:.2f} s {c.megabytes:.0f} MB" for tool, c in costs.items()),
        sep="; ",
        file=sys.stderr,
    )
    return costs


def large(folder, kind, amount):
    path = folder / f"{kind}-{amount}" / "model.onnx"
    return large_models.write(kind, amount, path.parent)


def rows(folder, rounds):
    """The model, the cost of `fix`, and its figures: each a measure, its value, and the most that it may be."""

    def measure(model, *tools):
        return measured(tools, model, folder, rounds)

    def of_peers(costs, tool, goal, peers=PEERS):
        peer = min(peers, key=lambda name: costs[name].seconds)
        return f"time / {peer}'s", costs[tool].seconds / costs[peer].seconds, goal

    def growth(big, small):
        return [(f"{what} / a tenth's", a / b, 12) for what, a, b in zip(("time", "memory"), big, small)]

    costs = measure(Path(__file__).parent.parent / "fixtures" / "stft.onnx", "fix", "onnxsim")
    yield "small STFT export, with runs", costs["fix"], [of_peers(costs, "fix", 1, ["onnxsim"])]
    costs = measure(shutil.copyfile(published.download("kokoro"), folder / "kokoro.onnx"), "static", "fix", *PEERS)
    yield "Kokoro-82M", costs["static"], [of_peers(costs, "static", 1 / 3)]
    yield "Kokoro-82M, with runs", costs["fix"], [of_peers(costs, "fix", 0.6)]

    costs = measure(shutil.copyfile(published.download("minilm"), folder / "minilm.onnx"), "pin", "onnxsim, pinning")
    yield "MiniLM, pinned, with runs", costs["pin"], [of_peers(costs, "pin", 1 / 2, ["onnxsim, pinning"])]

    cost = measure(large(folder, "wide", 64), "fix")["fix"]
    yield "64 MiB in and out, with runs", cost, [("MB", cost.megabytes, 600)]

    for kind, count in {"bools": 300, "branches": 100, "integers": 500, "symbols": 500}.items():
        tool = "static for tract" if kind == "integers" else "static"
        small, big = (measure(large(folder, kind, each), tool)[tool] for each in (count, 10 * count))
        yield f"{10 * count:,} {kind}", big, growth(big, small)
    costs = measure(large(folder, "nodes", 10_000), "static", *PEERS)
    yield "10,000 nodes", costs["static"], [of_peers(costs, "static", 1 / 2)]
    big = measure(large(folder, "nodes", 100_000), "static")["static"]
    yield "100,000 nodes", big, growth(big, costs["static"])
    small, big = (measure(large(folder, "faults", count), "static")["static"] for count in (500, 5000))
    yield "5,000 faults", big, growth(big, small)
    costs = measure(path := large(folder, "embedded", 1000), "static", *PEERS)
    memory = "memory / file", costs["static"].megabytes * 1e6 / path.stat().st_size, 2.5
    yield "1,000 MiB embedded", costs["static"], [of_peers(costs, "static", 1 / 4), memory]
    ours, copy = measure(large(folder, "external", 3000), "static", "cp").values()
    yield "3,000 MiB external", ours, [("MB", ours.megabytes, 400), ("s more than cp", ours.seconds - copy.seconds, 3)]


def main(folder, rounds="3"):
    if missing := [tool for tool in ("fix", *PEERS[:3]) if not shutil.which(tool)]:
        sys.exit(f"not on the PATH: {', '.join(missing)}")
    Path(folder).mkdir(parents=True, exist_ok=True)
    print("| model | fix | measured | goal | holds |\n|---|---|---|---|---|")
    for name, cost, figures in rows(Path(folder).resolve(), int(rounds)):
        found = "; ".join(f"{what}: {value:.2f}" for what, value, _ in figures)
        goals = "; ".join(f"{goal:.3g}" for *_, goal in figures)
        holds = "yes" if all(value <= goal for _, value, goal in figures) else "no"
        print(f"| {name} | {cost.seconds:.1f} s, {cost.megabytes:.0f} MB | {found} | {goals} | {holds} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

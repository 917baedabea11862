"""Takes published models to every target, and prints the table of what runs where.

python -m benchmarks.targets FOLDER [MODEL...]
"""

import signal
import sys
from pathlib import Path

import fixer

from . import published

TARGETS = ("onnxruntime", "tract", "openvino", "opencv", "tensorrt-rtx")
DOWNLOADED, EXPORTED = ("kokoro", "piper", "minilm"), ("whisper-tiny", "resnet-50", "detr", "distilgpt2")
SECONDS = 600


def model_and_inputs(name, folder):
    """An export has a dynamic batch and, for text, a dynamic length. Only the newer exporter takes Whisper."""
    if name in DOWNLOADED:
        return published.download(name), published.feeds(name)
    from . import real_exports

    inputs, path = real_exports.PUBLISHED[name][2](1), folder / f"{name}.onnx"
    if not path.exists():
        axes = {key: {0: "batch"} | ({1: "length"} if tensor.ndim == 2 else {}) for key, tensor in inputs.items()}
        real_exports.export(real_exports.published(name)[0], inputs, path, axes=axes, dynamo=name == "whisper-tiny")
    return path, {key: tensor.numpy() for key, tensor in inputs.items()}


def cell(path, feeds, target):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(SECONDS)
    try:
        result = fixer.fix(path, target=target, inputs=feeds)
    except KeyboardInterrupt:
        if signal.alarm(0):
            raise
        return f"not settled in {SECONDS} s"
    except fixer.NotMendedError as error:
        finding = next(finding for finding in error.result.findings if finding.remains)
        print(f"{path.name} in {target}: {finding.message}", file=sys.stderr)
        return f"{finding.operator} `{finding.node}`" if finding.node else "fails, at no one node"
    finally:
        signal.alarm(0)
    (status,) = result.verification.targets
    return f"{status.outcome} after `fix`" if result.changed else f"{status.outcome} as it was"


def main(folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    print("| model |", " | ".join(TARGETS), "|\n" + "|---" * (len(TARGETS) + 1) + "|")
    for name in names or (*DOWNLOADED, *EXPORTED):
        path, feeds = model_and_inputs(name, Path(folder))
        print(f"| {name} |", " | ".join(cell(path, feeds, target) for target in TARGETS), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A runtime with the flaw that its option names."""

from typing import ClassVar

from fixer.target import Target


class Flawed(Target):
    name = "flawed"
    module = "onnxruntime"
    options: ClassVar = {"flaw": "none"}


class FlawedDevice(Flawed):
    name = "flawed-device"
    computes_in_float16 = True


class SlowEmulator(FlawedDevice):
    name = "slow-emulator"
    options: ClassVar = {"flaw": "half", "seconds": "1"}

    def seconds_per_element(self, runtime):
        return float(runtime.options["seconds"])


class Exporting(Flawed):
    name = "exporting"

    def exported_files(self, file):
        return [file.with_suffix(".own")]

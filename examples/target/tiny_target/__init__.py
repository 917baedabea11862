import re

from fixer.target import Complaint, Target


class Tiny(Target):
    """A runtime of a few operators."""

    name = "tiny"
    module = "onnx"
    newest_opset = 13

    def read_error(self, message: str) -> Complaint:
        named = re.search(r"node '(.*?)'", message)
        return Complaint(message, named[1] if named else "")

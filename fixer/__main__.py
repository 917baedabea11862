import sys

from .cli.main import script

sys.exit(script())

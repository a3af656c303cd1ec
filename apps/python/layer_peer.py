"""The package's layer, as a file that a benchmark loads by its path."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))

from moe_engine.torch import moe

NAME = "engine"
TRAINS = True

layer = moe

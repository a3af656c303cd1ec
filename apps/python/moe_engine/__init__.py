"""libengine for Python: load a mixture-of-experts model and generate.

`moe_engine.torch` has an MoE layer for PyTorch, and `moe_engine.transformers` puts it into a
transformers model. Only they import those packages.
"""

from ._errors import (
    CorruptError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from ._generation import Generation, Options
from ._library import library_version
from ._model import Model, ModelInfo
from ._tokenizer import Message, Tokenizer

__all__ = [
    "CorruptError",
    "Error",
    "Generation",
    "InvalidArgumentError",
    "Message",
    "Model",
    "ModelInfo",
    "NotFoundError",
    "Options",
    "OutOfMemoryError",
    "Tokenizer",
    "UnavailableError",
    "UnsupportedError",
    "library_version",
]

"""An exception for each moe_code that a caller can act on."""


class Error(RuntimeError):
    """A failure of libengine. Its message is the library's, and names the cause."""


class InvalidArgumentError(Error, ValueError):
    """The call was refused, and has changed nothing."""


class NotFoundError(Error):
    """A file, a device, a tokenizer or the library itself is missing."""


class UnsupportedError(Error):
    """The model or the request is valid, but the library cannot run it."""


class OutOfMemoryError(Error):
    """Of the host, the device or the KV cache."""


class CorruptError(Error):
    """A file or a weight is damaged."""


class UnavailableError(Error):
    """The system refused, or a device failed."""


ERROR_OF_CODE: dict[str, type[Error]] = {
    "MOE_INVALID_ARGUMENT": InvalidArgumentError,
    "MOE_NOT_FOUND": NotFoundError,
    "MOE_UNSUPPORTED": UnsupportedError,
    "MOE_OUT_OF_MEMORY": OutOfMemoryError,
    "MOE_CORRUPT": CorruptError,
    "MOE_UNAVAILABLE": UnavailableError,
}

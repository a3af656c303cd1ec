"""The part of engine/c_api.h and engine/ranks.h that the package uses, under its C names."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any, ClassVar

MOE_ABI_VERSION = 1
MOE_INVALID_ARGUMENT, MOE_NOT_FOUND, MOE_UNSUPPORTED = 1, 2, 3
MOE_OUT_OF_MEMORY, MOE_CORRUPT, MOE_UNAVAILABLE = 4, 5, 6
MOE_WARNING = 1
MOE_BF16, MOE_F32 = 0, 1
MOE_SOFTMAX, MOE_SIGMOID = 0, 1
MOE_PARSE_SPECIAL, MOE_ADD_SPECIAL = 1, 2
MOE_TOKEN_NOT_FINITE = -2
kDLCPU, kDLCUDA = 1, 2
kDLInt, kDLFloat, kDLBfloat = 0, 2, 4


class DLDevice(Structure):
    _fields_ = (("device_type", c_int32), ("device_id", c_int32))


class DLDataType(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class moe_named_tensor(Structure):
    _fields_ = (("name", c_char_p), ("tensor", DLTensor))


class moe_message(Structure):
    _fields_ = (("role", c_char_p), ("content", c_char_p), ("content_bytes", c_size_t))


class Sized(Structure):
    """A struct that begins with its size. Fields that the library has gained since stay 0."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t),)

    def __init__(self, **fields: object) -> None:
        super().__init__(sizeof(self), **fields)


class moe_checkpoint_info(Sized):
    _fields_ = (
        ("family", c_char_p),
        ("parameters", c_int64),
        ("stored_bytes", c_int64),
        ("vocabulary", c_int64),
        ("context_length", c_int64),
        ("moe_layers", c_int64),
        ("experts", c_int64),
        ("top_k", c_int64),
        ("stop_tokens", POINTER(c_int32)),
        ("stop_token_count", c_size_t),
    )


class moe_target(Sized):
    _fields_ = (
        ("device", c_char_p),
        ("kernels", c_char_p),
        ("dtype", c_int32),
        ("threads", c_int32),
        ("group", c_void_p),
        ("expert_ranks", POINTER(c_int32)),
        ("expert_count", c_size_t),
        ("overlap", c_int32),
        ("chunks", c_int32),
        ("allocator", c_void_p),
        ("writable_weights", c_int64),
        ("probes", c_char_p),
        ("cache", c_char_p),
        ("stream", c_void_p),
        ("tensor_parallel", c_int64),
        ("balance_experts", c_int32),
        ("expert_replicas", c_int32),
    )


class moe_context_options(Sized):
    _fields_ = (
        ("max_sequences", c_int64),
        ("max_length", c_int64),
        ("cache_tokens", c_int64),
        ("chunk_tokens", c_int64),
        ("chunk_logits", c_int64),
        ("flags", c_uint64),
    )


class moe_extension(Sized):
    _fields_ = (
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("seed", c_uint64),
        ("sequence", c_int32),
        ("logits", c_int32),
        ("temperature", c_float),
        ("top_p", c_float),
        ("top_k", c_int64),
    )


class moe_step_buffers(Sized):
    _fields_ = (
        ("next_tokens", POINTER(c_int32)),
        ("next_token_count", c_size_t),
        ("logits", POINTER(c_float)),
        ("logit_count", c_size_t),
        ("recorded_routing", POINTER(c_int32)),
        ("recorded_routing_count", c_size_t),
        ("replayed_routing", POINTER(c_int32)),
        ("replayed_routing_count", c_size_t),
        ("tokens_of_all_ranks", POINTER(c_int64)),
    )


class moe_layer_options(Sized):
    _fields_ = (
        ("hidden", c_int64),
        ("width", c_int64),
        ("experts", c_int64),
        ("top_k", c_int64),
        ("max_tokens", c_int64),
        ("score", c_int32),
        ("raw_scores", c_int32),
        ("scale", c_double),
        ("trains", c_int64),
        ("caller_routes", c_int64),
    )


class moe_layer_call(Sized):
    _fields_ = (
        ("x", POINTER(DLTensor)),
        ("router", POINTER(DLTensor)),
        ("w_in", POINTER(DLTensor)),
        ("w_out", POINTER(DLTensor)),
        ("y", POINTER(DLTensor)),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("stream", c_void_p),
        ("saved", c_void_p),
        ("saved_bytes", c_size_t),
        ("expert_ids", POINTER(DLTensor)),
        ("expert_weights", POINTER(DLTensor)),
        ("most_tokens", c_int64),
    )


class moe_layer_gradients(Sized):
    _fields_ = (
        ("x", POINTER(DLTensor)),
        ("router", POINTER(DLTensor)),
        ("w_in", POINTER(DLTensor)),
        ("w_out", POINTER(DLTensor)),
        ("y", POINTER(DLTensor)),
        ("expert_weights", POINTER(DLTensor)),
    )


moe_log_callback = CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_size_t)


class moe_messages(Structure):
    _fields_ = (
        ("send", c_void_p),
        ("send_bytes", c_size_t),
        ("receive", c_void_p),
        ("receive_bytes", c_size_t),
    )


moe_host_exchange = CFUNCTYPE(c_int, c_void_p, POINTER(moe_messages), c_double, c_void_p, c_size_t)


class moe_group_options(Sized):
    _fields_ = (
        ("deadline_seconds", c_double),
        ("link_bytes_per_second", c_double),
        ("link_latency_seconds", c_double),
        ("nccl_library", c_char_p),
        ("nccl_communicator", c_void_p),
        ("collective_stream", c_void_p),
        ("exact_exchange", c_int32),
        ("peer_memory", c_int64),
    )


MOE_PEER_MEMORY_AUTO, MOE_PEER_MEMORY_ON, MOE_PEER_MEMORY_OFF = range(3)


class moe_host_link(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("rank", c_int32),
        ("size", c_int32),
        ("local_rank", c_int32),
        ("local_size", c_int32),
        ("user", c_void_p),
        ("exchange", moe_host_exchange),
        ("abort", c_void_p),
        ("release", c_void_p),
    )


class ErrorPointer(c_void_p):
    """The result of a call that can fail."""


_HANDLE, _OUT, _SIZE = c_void_p, POINTER(c_void_p), POINTER(c_size_t)

# Each function's result, and then its parameters.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "moe_abi_version": (c_int32,),
    "moe_version": (c_char_p,),
    "moe_error_code": (c_int, _HANDLE),
    "moe_error_message": (c_char_p, _HANDLE),
    "moe_error_free": (None, _HANDLE),
    "moe_set_log_callback": (None, moe_log_callback, c_void_p),
    "moe_buffer_data": (c_void_p, _HANDLE),
    "moe_buffer_bytes": (c_size_t, _HANDLE),
    "moe_buffer_free": (None, _HANDLE),
    "moe_checkpoint_open": (ErrorPointer, c_char_p, _OUT),
    "moe_checkpoint_get_info": (ErrorPointer, _HANDLE, POINTER(moe_checkpoint_info)),
    "moe_checkpoint_free": (None, _HANDLE),
    "moe_group_create": (ErrorPointer, POINTER(moe_host_link), POINTER(moe_group_options), _OUT),
    "moe_group_all_gather": (ErrorPointer, _HANDLE, c_char_p, c_void_p, c_size_t, c_void_p),
    "moe_group_free": (None, _HANDLE),
    "moe_warm_up": (ErrorPointer, POINTER(moe_target)),
    "moe_model_load": (ErrorPointer, _HANDLE, POINTER(moe_target), c_void_p, c_void_p, _OUT),
    "moe_model_device_kind": (c_char_p, _HANDLE),
    "moe_model_run": (ErrorPointer, _HANDLE, POINTER(moe_named_tensor), c_size_t, c_uint32, _OUT),
    "moe_model_free": (None, _HANDLE),
    "moe_tensors_data": (POINTER(moe_named_tensor), _HANDLE),
    "moe_tensors_count": (c_size_t, _HANDLE),
    "moe_tensors_free": (None, _HANDLE),
    "moe_context_create": (ErrorPointer, _HANDLE, POINTER(moe_context_options), _OUT),
    "moe_context_step": (
        ErrorPointer,
        _HANDLE,
        POINTER(moe_extension),
        c_size_t,
        POINTER(moe_step_buffers),
    ),
    "moe_context_free": (None, _HANDLE),
    "moe_layer_create": (ErrorPointer, POINTER(moe_layer_options), POINTER(moe_target), _OUT),
    "moe_layer_workspace_bytes": (ErrorPointer, _HANDLE, c_int64, _SIZE),
    "moe_layer_training_bytes": (ErrorPointer, _HANDLE, c_int64, _SIZE, _SIZE),
    "moe_layer_forward": (ErrorPointer, _HANDLE, POINTER(moe_layer_call)),
    "moe_layer_backward": (
        ErrorPointer,
        _HANDLE,
        POINTER(moe_layer_call),
        POINTER(moe_layer_gradients),
    ),
    "moe_layer_free": (None, _HANDLE),
    "moe_tokenizer_create": (ErrorPointer, _HANDLE, _OUT),
    "moe_tokenizer_encode": (ErrorPointer, _HANDLE, c_char_p, c_size_t, c_uint32, _OUT),
    "moe_tokenizer_encode_chat": (ErrorPointer, _HANDLE, POINTER(moe_message), c_size_t, _OUT),
    "moe_tokenizer_encode_chat_with_effort": (
        ErrorPointer,
        _HANDLE,
        POINTER(moe_message),
        c_size_t,
        c_char_p,
        _OUT,
    ),
    "moe_tokenizer_chat_stop_tokens": (ErrorPointer, _HANDLE, _OUT),
    "moe_tokenizer_free": (None, _HANDLE),
    "moe_detokenizer_create": (ErrorPointer, _HANDLE, c_int, _OUT),
    "moe_detokenizer_create_for_reply": (ErrorPointer, _HANDLE, _OUT),
    "moe_detokenizer_push": (ErrorPointer, _HANDLE, c_int32, _OUT, _SIZE),
    "moe_detokenizer_finish": (ErrorPointer, _HANDLE, _OUT, _SIZE),
    "moe_detokenizer_reasoning": (ErrorPointer, _HANDLE, _OUT, _SIZE),
    "moe_detokenizer_free": (None, _HANDLE),
}

moe_kernels(packed_kernels packed_mma.cu packed_portable.cu packed_streaming.cu)

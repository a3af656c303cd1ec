moe_kernels(tensor_kernels kernels.cu)

moe_kernels(einsum_kernels permute.cu)

moe_kernels(matmul_kernels arrangement.cu mma.cu placement.cu portable.cu)

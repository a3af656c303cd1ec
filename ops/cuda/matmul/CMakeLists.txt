moe_kernels(matmul_kernels arrangement.cu lt_arrays.cu mma.cu placement.cu portable.cu)

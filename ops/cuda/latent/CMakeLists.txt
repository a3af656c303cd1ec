moe_kernels(latent_kernels head_products.cu mma.cu portable.cu)

moe_kernels(hopper_latent hopper.cu)
target_include_directories(moe_hopper_latent SYSTEM PRIVATE ${ENGINE_CUTLASS_INCLUDE_DIR})
target_link_libraries(moe_hopper_latent PRIVATE moe_latent_kernels)
set_target_properties(moe_hopper_latent PROPERTIES CUDA_ARCHITECTURES 90a-real)

moe_kernels(flash_schedule flash/schedule.cu sinks_grad.cu)

moe_kernels(hopper_attention flash/hopper.cu flash/paged_hopper.cu)
target_include_directories(moe_hopper_attention SYSTEM PRIVATE ${ENGINE_CUTLASS_INCLUDE_DIR})
target_link_libraries(moe_hopper_attention PRIVATE moe_flash_schedule moe_hopper_kernels)
set_target_properties(moe_hopper_attention PROPERTIES CUDA_ARCHITECTURES 90a-real)

moe_kernels(attention_kernels flash/mma.cu paged_flash.cu portable.cu portable_grad.cu)
target_link_libraries(moe_attention_kernels INTERFACE moe_flash_schedule moe_hopper_attention)

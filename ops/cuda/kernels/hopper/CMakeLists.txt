moe_kernels(hopper_kernels
  grouped_gemm.cu grouped_gradients.cu grouped_matmul.cu grouped_swiglu_grad.cu
  grouped_weight_grad.cu tensor_map.cc workspace.cu)
target_include_directories(moe_hopper_kernels SYSTEM PRIVATE ${ENGINE_CUTLASS_INCLUDE_DIR})
set_target_properties(moe_hopper_kernels PROPERTIES CUDA_ARCHITECTURES 90a-real)

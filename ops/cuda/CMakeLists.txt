moe_kernels(cuda_kernels
  kernels/addressing.cu
  kernels/attention_inputs.cu
  kernels/cross_entropy.cu
  kernels/dense_product.cu
  kernels/embedding_grad.cu
  kernels/expert_bias_grads.cu
  kernels/gradients.cu
  kernels/head_loss.cu
  kernels/kept_rows.cu
  kernels/live_counts.cu
  kernels/mma_gemm.cu
  kernels/narrow_linear.cu
  kernels/norm.cu
  kernels/norm_grad.cu
  kernels/paced_copy.cu
  kernels/portable_gemm.cu
  kernels/router_losses.cu
  kernels/routing.cu
  kernels/row_gradients.cu
  kernels/rowwise.cu
  kernels/sample.cu
  kernels/split_heads.cu
  kernels/streaming.cu
  kernels/streaming_linear.cu
  kernels/updates.cu)

add_subdirectory(einsum)
add_subdirectory(heap)
add_subdirectory(kernels/attention)
add_subdirectory(kernels/fp8)
add_subdirectory(kernels/hopper)
add_subdirectory(kernels/hopper/fp8)
add_subdirectory(kernels/hopper/packed)
add_subdirectory(kernels/hopper/team)
add_subdirectory(kernels/packed)
add_subdirectory(latent)
add_subdirectory(matmul)
add_subdirectory(tensor)
add_subdirectory(peer)

moe_library(cuda
  SOURCES
    attention_variants.cc
    cublaslt.cc
    cuda_device.cc
    cuda_stream.cc
    dense_variants.cc
    einsum/variants.cc
    expert_variants.cc
    fp8/variants.cc
    head_variants.cc
    latent/variants.cc
    matmul/hopper.cc
    matmul/variants.cc
    paced_copy.cc
    packed/variants.cc
    runtime.cc
    team/variants.cc
    tensor/variants.cc
    training_variants.cc
    variants.cc
  DEPS moe_attention_kernels moe_cuda_kernels moe_einsum_kernels moe_fp8_kernels
    moe_hopper_fp8_kernels moe_hopper_kernels moe_hopper_latent moe_latent_kernels
    moe_hopper_team_kernels
    moe_matmul_kernels moe_select moe_tensor_kernels
    moe_hopper_packed_kernels moe_packed_kernels
    ${CMAKE_DL_LIBS})
set_source_files_properties(cublaslt.cc PROPERTIES
  COMPILE_DEFINITIONS MOE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
if(ENGINE_CUBLAS_INCLUDE_DIR)
  target_sources(moe_cuda PRIVATE matmul/grouped_lt.cc)
  set_source_files_properties(matmul/grouped_lt.cc PROPERTIES
    INCLUDE_DIRECTORIES ${ENGINE_CUBLAS_INCLUDE_DIR})
  set_source_files_properties(matmul/variants.cc PROPERTIES COMPILE_DEFINITIONS MOE_GROUPED_LT)
endif()

add_subdirectory(nccl)
add_subdirectory(bench)

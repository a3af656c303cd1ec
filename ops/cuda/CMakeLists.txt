moe_kernels(cuda_kernels
  kernels/addressing.cu
  kernels/attention_inputs.cu
  kernels/cross_entropy.cu
  kernels/flash_attention.cu
  kernels/gradients.cu
  kernels/mma_gemm.cu
  kernels/norm.cu
  kernels/paced_copy.cu
  kernels/portable_attention.cu
  kernels/portable_attention_grad.cu
  kernels/portable_gemm.cu
  kernels/routing.cu
  kernels/row_gradients.cu
  kernels/rowwise.cu
  kernels/sample.cu
  kernels/streaming.cu)

moe_kernels(hopper_kernels
  kernels/hopper/grouped_gemm.cu kernels/hopper/grouped_gradients.cu kernels/hopper/tensor_map.cc)
target_include_directories(moe_hopper_kernels SYSTEM PRIVATE ${ENGINE_CUTLASS_INCLUDE_DIR})
set_target_properties(moe_hopper_kernels PROPERTIES CUDA_ARCHITECTURES 90a-real)

moe_library(cuda
  SOURCES cublaslt.cc cuda_device.cc cuda_stream.cc paced_copy.cc runtime.cc variants.cc
  DEPS moe_cuda_kernels moe_hopper_kernels moe_select ${CMAKE_DL_LIBS})
set_source_files_properties(cublaslt.cc PROPERTIES
  COMPILE_DEFINITIONS MOE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")

# NCCL is opened on demand, so the build needs only its header. Without that, processes on GPUs are
# refused.
find_path(ENGINE_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} DOC "NCCL's header")
if(ENGINE_NCCL_INCLUDE_DIR)
  moe_kernels(nccl_marks nccl_marks.cu)
  moe_library(nccl
    SOURCES nccl_carrier.cc nccl_library.cc nccl_session.cc
    DEPS moe_cuda moe_nccl_marks moe_ranks)
  target_include_directories(moe_nccl SYSTEM PUBLIC ${ENGINE_NCCL_INCLUDE_DIR})
  target_compile_definitions(moe_nccl INTERFACE MOE_NCCL)
  set_source_files_properties(nccl_library.cc PROPERTIES
    COMPILE_DEFINITIONS MOE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
endif()

# NCCL is opened on demand, so the build needs only its header. Without that, processes on GPUs are
# refused.
find_path(ENGINE_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} DOC "NCCL's header")
if(ENGINE_NCCL_INCLUDE_DIR)
  moe_kernels(nccl_marks marks.cu)
  moe_library(nccl
    SOURCES carrier.cc library.cc session.cc
    DEPS moe_cuda moe_nccl_marks moe_ranks)
  target_include_directories(moe_nccl SYSTEM PUBLIC ${ENGINE_NCCL_INCLUDE_DIR})
  target_compile_definitions(moe_nccl INTERFACE MOE_NCCL)
  set_source_files_properties(library.cc PROPERTIES
    COMPILE_DEFINITIONS MOE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
endif()

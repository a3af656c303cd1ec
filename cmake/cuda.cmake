# The CUDA toolchain. cudart is linked statically and cuBLASLt is opened on demand, so that a CUDA
# build still runs on a machine that has neither.

# sm_80 code also serves sm_86 and sm_89; later GPUs compile the PTX.
set(ENGINE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "GPUs for the kernels that are not Hopper's own")
enable_language(CUDA)
# From sm_90 on kernels overlap, and older PTX lacks the waits that make this safe.
list(TRANSFORM ENGINE_CUDA_ARCHITECTURES REPLACE "^(8[0-9])(-virtual)?$" "\\1-real"
  OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)
find_package(CUDAToolkit 13 REQUIRED)
set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Debian 12's does not know nvcc's flag for it.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

find_path(ENGINE_CUTLASS_INCLUDE_DIR cute/arch/mma_sm90_gmma.hpp REQUIRED
  HINTS ${PROJECT_SOURCE_DIR}/.deps/cutlass/cutlass_library/source/include
  DOC "CUTLASS's headers, 4.2 or later")

# cuBLASLt's grouped call is declared from cuBLAS 13.3 on, which is newer than CUDA 13.0's. Without
# such headers the build leaves that variant out.
function(moe_declares_grouped_call result folder)
  file(STRINGS ${folder}/cublasLt.h lines REGEX "cublasLtGroupedMatrixLayoutInit")
  if(NOT lines)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(ENGINE_CUBLAS_INCLUDE_DIR cublasLt.h VALIDATOR moe_declares_grouped_call
  HINTS ${PROJECT_SOURCE_DIR}/.deps/cublas/include ${CUDAToolkit_INCLUDE_DIRS}
  DOC "cuBLAS's headers, 13.3 or later")

# moe_kernels(NAME SOURCES...): CUDA files, which see nothing of Abseil, glog or FlatBuffers.
function(moe_kernels name)
  add_library(moe_${name} STATIC ${ARGN})
  target_link_libraries(moe_${name} PUBLIC moe_options CUDA::cudart_static)
  target_compile_options(moe_${name} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${ENGINE_WERROR}>>:-Werror=all-warnings>")
endfunction()

# What pip builds: libengine alone, installed inside the package.
cmake_minimum_required(VERSION 3.25)
project(moe_engine LANGUAGES C CXX)

if(NOT "$ENV{ENGINE_CUDA}" STREQUAL "")
  set(cuda $ENV{ENGINE_CUDA})
else()
  find_package(CUDAToolkit 13 QUIET)
  set(cuda ${CUDAToolkit_FOUND})
endif()
option(ENGINE_CUDA "Build the CUDA back end" ${cuda})
message(STATUS "libengine's CUDA back end: ${ENGINE_CUDA}")

if(ENGINE_CUDA)
  # The toolkit need not be on PATH.
  find_package(CUDAToolkit 13 REQUIRED)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "nvcc")
  # Only the Python that runs the build knows where pip has put the build's requirements.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
    OUTPUT_VARIABLE python_path)
  find_path(ENGINE_CUTLASS_INCLUDE_DIR cute/arch/mma_sm90_gmma.hpp
    HINTS ${python_path} PATH_SUFFIXES cutlass_library/source/include)
endif()

add_subdirectory(../.. engine EXCLUDE_FROM_ALL)
install(TARGETS engine LIBRARY DESTINATION moe_engine NAMELINK_SKIP)

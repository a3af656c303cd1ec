# A project of its own, built against an installed engine:
#   cmake -S apps/examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(engine_examples LANGUAGES CXX)

if(NOT TARGET engine::engine)
  find_package(engine 0.1 REQUIRED)
endif()

add_executable(train_tiny_moe train_tiny_moe.cc)
target_link_libraries(train_tiny_moe PRIVATE engine::engine)

if(PROJECT_IS_TOP_LEVEL)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(PROJECT_IS_TOP_LEVEL AND CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
  add_executable(tile_all_reduce tile_all_reduce.cu)
  target_link_libraries(tile_all_reduce PRIVATE engine::engine)
  # CMake knows cuda_std_20 only from 3.25.2 on.
  target_compile_options(tile_all_reduce PRIVATE -std=c++20)
endif()

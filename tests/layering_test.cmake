# Includes point one way, and CUDA's headers stay under ops/cuda/. Run with -DROOT=the checkout.
cmake_minimum_required(VERSION 3.25)

set(above_ops "graph|scheduler|serialization|engine|apps|tests")
set(above_graph "scheduler|serialization|engine|apps|tests")
set(above_scheduler "serialization|engine|apps|tests")
set(above_serialization "scheduler|engine|apps|tests")
set(above_engine "apps|tests")
# What apps may include of engine/ is held by their include path.
set(above_apps "ops|graph|scheduler|serialization|tests")

foreach(layer ops graph scheduler serialization engine apps)
  file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/${layer}/*.h ${ROOT}/${layer}/*.cc
    ${ROOT}/${layer}/*.cuh ${ROOT}/${layer}/*.cu)
  if(NOT sources)
    message(FATAL_ERROR "no sources under ${ROOT}/${layer}")
  endif()
  foreach(source ${sources})
    set(forbidden "\"(${above_${layer}})/")
    if(NOT source MATCHES "^ops/cuda/")
      string(APPEND forbidden "|<(cuda|cublas|cute/|cutlass/|nccl|nvtx)")
    endif()
    file(STRINGS ${ROOT}/${source} lines REGEX "^#include (${forbidden})")
    if(lines)
      message(SEND_ERROR "${source} may not have ${lines}")
    endif()
  endforeach()
endforeach()

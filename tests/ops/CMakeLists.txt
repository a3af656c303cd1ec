moe_library(test_devices SOURCES ../support/devices.cc DEPS moe_cpu GTest::gtest)
if(TARGET moe_cuda)
  target_link_libraries(moe_test_devices PUBLIC moe_cuda)
  target_compile_definitions(moe_test_devices PRIVATE MOE_CUDA)
endif()

moe_test(base SOURCES base/base_test.cc base/fp8_test.cc DEPS moe_base)

moe_test(cpu
  SOURCES
    cpu/cpu_device_test.cc
    cpu/cpu_stream_test.cc
    cpu/highway_products_test.cc
    cpu/machine_test.cc
    cpu/simd_test.cc
    cpu/thread_pool_test.cc
  DEPS moe_cpu)

add_subdirectory(ranks)
add_subdirectory(probe)
add_subdirectory(tiles)
if(TARGET moe_cuda AND ENGINE_CUBLAS_INCLUDE_DIR)
  add_subdirectory(cuda)
endif()

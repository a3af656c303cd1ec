add_subdirectory(text)

moe_test(runtime
  SOURCES context_test.cc layer_test.cc parity_test.cc ranks_test.cc stepper_test.cc
  DEPS moe_ranks moe_runtime moe_test_devices)
moe_test(invariance SOURCES invariance_test.cc DEPS moe_ranks moe_runtime moe_test_devices)
add_subdirectory(api)
add_subdirectory(einsum)
add_subdirectory(gemm)
add_subdirectory(kernels)
add_subdirectory(train)
add_subdirectory(tune)

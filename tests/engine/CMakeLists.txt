add_subdirectory(text)

moe_test(runtime
  SOURCES balance_test.cc context_test.cc layer_test.cc parity_test.cc ranks_test.cc
          scarce_memory_test.cc stepper_test.cc
  DEPS moe_ranks moe_runtime moe_test_devices)
moe_test(invariance SOURCES invariance_test.cc DEPS moe_ranks moe_runtime moe_test_devices)
moe_test(tensor_parallel SOURCES tensor_parallel_test.cc train/tensor_parallel_test.cc
  DEPS moe_ranks moe_train moe_test_devices)
if(TARGET moe_peer)
  moe_test(peer_memory SOURCES peer_memory_test.cc DEPS moe_peer moe_train moe_test_devices moe_test_job)
endif()
add_subdirectory(api)
add_subdirectory(einsum)
add_subdirectory(gemm)
add_subdirectory(kernels)
add_subdirectory(train)
add_subdirectory(tune)

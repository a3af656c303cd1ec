moe_library(exact_einsum SOURCES exact_einsum.cc DEPS moe_base)
moe_test(einsum
  SOURCES direct_einsum_test.cc equation_test.cc
  DEPS moe_exact_einsum moe_runtime moe_test_devices)
moe_test(einsum_api SOURCES api_test.cc DEPS engine moe_exact_einsum)
set_target_properties(einsum_api_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

moe_test(gemm SOURCES direct_gemm_test.cc exact_gemm.cc graph_test.cc
  DEPS moe_runtime moe_test_devices)
set_source_files_properties(exact_gemm.cc PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

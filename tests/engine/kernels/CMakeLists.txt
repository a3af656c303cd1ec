moe_test(kernels
  SOURCES back_end_test.cc cache_test.cc main.cc planted.cc probes_test.cc wishes_test.cc
  DEPS moe_ranks moe_train moe_test_devices)

moe_test(train
  SOURCES curve_test.cc fp8_test.cc gradients_test.cc memory_test.cc routers_test.cc saving_test.cc
  DEPS moe_ranks moe_train moe_test_devices)

moe_test(grouped_lt SOURCES grouped_lt_test.cc stand_in_lt.cc DEPS moe_probe moe_test_devices)
target_include_directories(grouped_lt_test BEFORE PRIVATE ${ENGINE_CUBLAS_INCLUDE_DIR})

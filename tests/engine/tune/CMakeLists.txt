moe_test(tune SOURCES race_test.cc tune_test.cc DEPS moe_test_devices moe_tools)

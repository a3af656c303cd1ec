moe_test(launch SOURCES environment_test.cc group_test.cc DEPS engine_launch engine)
set_target_properties(launch_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

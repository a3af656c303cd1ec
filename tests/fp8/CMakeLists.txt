moe_test(fp8
  SOURCES files_test.cc layer_test.cc models_test.cc ../serialization/samples.cc
  DEPS moe_ranks moe_runtime moe_test_devices)

moe_test(fp8_commands
  SOURCES api_test.cc commands_test.cc ../apps/command.cc
  DEPS engine nlohmann_json::nlohmann_json)
add_dependencies(fp8_commands_test engine_cli)
set_target_properties(fp8_commands_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

moe_test(packed
  SOURCES codec_test.cc files_test.cc models_test.cc ../serialization/samples.cc
  DEPS moe_ranks moe_runtime moe_test_devices)

moe_test(packed_commands
  SOURCES api_test.cc commands_test.cc ../apps/command.cc
  DEPS engine nlohmann_json::nlohmann_json)
add_dependencies(packed_commands_test engine_cli)
set_target_properties(packed_commands_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

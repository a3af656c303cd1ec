moe_test(cli
  SOURCES
    bench_collective_test.cc
    command.cc
    demo_test.cc
    doctor_test.cc
    failures_test.cc
    hub_test.cc
    launcher.cc
    outputs_test.cc
    parallel_test.cc
    rank_failures_test.cc
    schedule_test.cc
    text_commands_test.cc
    tool_commands_test.cc
    train_data_test.cc
    train_guards_test.cc
    train_test.cc
    training.cc
    tune_test.cc
  DEPS engine moe_test_devices nlohmann_json::nlohmann_json)
add_dependencies(cli_test engine_cli)
set_target_properties(cli_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_subdirectory(ranks)
add_subdirectory(serve)

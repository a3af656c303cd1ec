add_subdirectory(ranks)

set(commands
  cli/bench_layer.cc
  cli/bench_model.cc
  cli/bench_overlap.cc
  cli/chat.cc
  cli/console.cc
  cli/generate.cc
  cli/generator.cc
  cli/hub.cc
  cli/import.cc
  cli/inspect.cc
  cli/interrupt.cc
  cli/main.cc
  cli/models.cc
  cli/outputs.cc
  cli/plan.cc
  cli/process.cc
  cli/progress_bar.cc
  cli/rank.cc
  cli/run.cc
  cli/tokenize.cc)
set(grammar
  cli/grammar/bench_commands.cc
  cli/grammar/command_line.cc
  cli/grammar/model_commands.cc
  cli/grammar/shared_options.cc
  cli/grammar/text_commands.cc)

# The `engine` binary. Its include path holds the public headers and this folder, and no other.
add_executable(engine_cli ${commands} ${grammar})
target_include_directories(engine_cli PRIVATE .)
target_link_libraries(engine_cli PRIVATE engine_launch engine CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(engine_cli PROPERTIES OUTPUT_NAME engine BUILD_RPATH_USE_ORIGIN ON)

# The library does the work. Optimising the parsers here would only make the first build longer.
target_compile_options(engine_cli PRIVATE
  $<TARGET_PROPERTY:moe_options,INTERFACE_COMPILE_OPTIONS> -O0)
# Headers are most of what each small file costs, so each list is compiled as one, unless a tool such
# as clang-tidy has asked for files that stand alone.
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set_target_properties(engine_cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(list commands grammar)
    set_source_files_properties(${${list}} PROPERTIES UNITY_GROUP ${list})
  endforeach()
endif()

add_subdirectory(ranks)
add_subdirectory(serve)

set(commands
  cli/bench_collective.cc
  cli/bench_gemm.cc
  cli/bench_layer.cc
  cli/bench_model.cc
  cli/bench_overlap.cc
  cli/chat.cc
  cli/console.cc
  cli/doctor.cc
  cli/export.cc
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
  cli/serve.cc
  cli/tokenize.cc
  cli/tune.cc)
set(training
  cli/data/data_file.cc
  cli/data/id_source.cc
  cli/data/json_source.cc
  cli/data/records.cc
  cli/data/row_stream.cc
  cli/data/rows.cc
  cli/data/source.cc
  cli/data/text_source.cc
  cli/train/disk_room.cc
  cli/train/files.cc
  cli/train/log.cc
  cli/train/notes.cc
  cli/train/progress_line.cc
  cli/train/saved_run.cc
  cli/train/setup.cc
  cli/train/step.cc
  cli/train/train.cc)
set(grammar
  cli/grammar/bench_commands.cc
  cli/grammar/command_line.cc
  cli/grammar/doctor_command.cc
  cli/grammar/model_commands.cc
  cli/grammar/serve_command.cc
  cli/grammar/shared_options.cc
  cli/grammar/text_commands.cc
  cli/grammar/train_commands.cc
  cli/grammar/tune_command.cc)

# The `engine` binary. Its include path holds the public headers and this folder, and no other.
add_executable(engine_cli ${commands} ${training} ${grammar} cli/demo.cc cli/perplexity.cc)
target_include_directories(engine_cli PRIVATE .)
target_link_libraries(engine_cli PRIVATE engine_launch engine CLI11::CLI11 nlohmann_json::nlohmann_json)
target_link_libraries(engine_cli PRIVATE engine_serve)
set_target_properties(engine_cli PROPERTIES OUTPUT_NAME engine BUILD_RPATH_USE_ORIGIN ON)

set(demo_model ${CMAKE_CURRENT_SOURCE_DIR}/demo/austen.moe)
set_source_files_properties(cli/demo.cc PROPERTIES
  COMPILE_DEFINITIONS MOE_DEMO_MODEL="${demo_model}" OBJECT_DEPENDS ${demo_model})

# The library does the work. Full optimisation here would only make the first build longer.
target_compile_options(engine_cli PRIVATE
  $<TARGET_PROPERTY:moe_options,INTERFACE_COMPILE_OPTIONS> -Og)
# This one passes over every logit.
set_source_files_properties(cli/perplexity.cc PROPERTIES COMPILE_OPTIONS -O2)
# Headers are most of what each small file costs, so each list is compiled as one, unless a tool such
# as clang-tidy has asked for files that stand alone.
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set_target_properties(engine_cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(list commands training grammar)
    set_source_files_properties(${${list}} PROPERTIES UNITY_GROUP ${list})
  endforeach()
endif()

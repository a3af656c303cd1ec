# Each target is a file in targets/ and a line at the end. With ENGINE_FUZZ it is a program for
# libFuzzer, fuzz_NAME. In every build, fuzz_replay_test runs its seeds and its files in corpus/.

moe_library(fuzz
  SOURCES json_mutator.cc mutator.cc target.cc tensor_file.cc
  DEPS moe_json moe_test_support)
moe_library(fuzz_models
  SOURCES model_editor.cc model_encoder.cc model_file.cc
  DEPS moe_fuzz moe_train)

# The apps' parsers, on the static libraries: Clang leaves a sanitizer's symbols undefined in a
# shared one, which libengine forbids.
function(moe_fuzzed_app name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/apps/)
  add_library(moe_${name} STATIC ${ARGN})
  target_include_directories(moe_${name} PUBLIC ${PROJECT_SOURCE_DIR}/apps)
  target_link_libraries(moe_${name} PUBLIC moe_api)
  # As in apps/, they cost more to compile than to run.
  target_compile_options(moe_${name} PRIVATE $<$<NOT:$<BOOL:${ENGINE_FUZZ}>>:-O0>)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    set_target_properties(moe_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()
moe_fuzzed_app(fuzzed_serve serve/request.cc)
moe_fuzzed_app(fuzzed_cli
  cli/console.cc cli/data/data_file.cc cli/data/id_source.cc cli/data/json_source.cc
  cli/data/records.cc cli/data/row_stream.cc cli/data/rows.cc cli/data/source.cc
  cli/data/text_source.cc cli/train/saved_run.cc)

if(ENGINE_FUZZ)
  add_library(moe_libfuzzer OBJECT libfuzzer.cc)
  target_link_libraries(moe_libfuzzer PUBLIC moe_fuzz)
  target_link_options(moe_libfuzzer INTERFACE -fsanitize=fuzzer)
endif()

moe_test(fuzz_replay
  SOURCES damaged_model_test.cc replay_test.cc saved_note_test.cc
  DEPS moe_fuzz)

function(moe_fuzz_target name)
  target_sources(fuzz_replay_test PRIVATE targets/${name}.cc)
  target_link_libraries(fuzz_replay_test PRIVATE ${ARGN})
  if(ENGINE_FUZZ)
    add_executable(fuzz_${name} targets/${name}.cc)
    target_link_libraries(fuzz_${name} PRIVATE moe_libfuzzer ${ARGN})
  endif()
endfunction()

moe_fuzz_target(chat_template moe_text)
moe_fuzz_target(checkpoint moe_fuzz_models moe_fuzzed_cli)
moe_fuzz_target(config moe_serialization)
moe_fuzz_target(data moe_fuzzed_cli)
moe_fuzz_target(einsum moe_graph)
moe_fuzz_target(moe moe_fuzz_models)
moe_fuzz_target(request moe_fuzzed_serve)
moe_fuzz_target(safetensors moe_serialization)
moe_fuzz_target(tokenizer moe_text)

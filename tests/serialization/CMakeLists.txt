moe_test(serialization
  SOURCES
    atomic_file_test.cc
    checkpoint_test.cc
    hub/export_test.cc
    hub/folder_test.cc
    hub/model_spec_test.cc
    hub/new_model_test.cc
    hub/random_checkpoint_test.cc
    initial_weights_test.cc
    json_test.cc
    mapped_file_test.cc
    moe_reader_test.cc
    moe_writer_test.cc
    open_test.cc
    safetensors_test.cc
    samples.cc
    state_test.cc
  DEPS moe_serialization)

add_test(NAME Version1.TheSchemaConforms
  COMMAND ${ENGINE_FLATC} --conform tests/fixtures/format/version1.fbs serialization/moe.fbs
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

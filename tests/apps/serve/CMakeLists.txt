set(parts choice_test.cc request_test.cc scheduler_test.cc)
set(served client.cc load_test.cc server_test.cc)
moe_test(serve
  SOURCES ${parts} ${served} ../command.cc ../launcher.cc
  DEPS engine_serve moe_test_devices nlohmann_json::nlohmann_json)
add_dependencies(serve_test engine_cli)
set_target_properties(serve_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set_target_properties(serve_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${parts} PROPERTIES UNITY_GROUP parts)
  set_source_files_properties(${served} ../command.cc ../launcher.cc PROPERTIES UNITY_GROUP served)
endif()

add_test(NAME Serve.TheOfficialPythonClientWorks
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/with_openai.sh ${CMAKE_CURRENT_SOURCE_DIR}/openai_test.py
    $<TARGET_FILE:engine_cli>)
set_tests_properties(Serve.TheOfficialPythonClientWorks PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)

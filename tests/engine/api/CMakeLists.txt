moe_test(api
  SOURCES boundary_test.cc gemm_test.cc graph_test.cc hosting_test.cc layer_test.cc model_test.cc parallel_test.cc
    team_test.cc
  DEPS engine nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(c99_test c99_test.c)
target_link_libraries(c99_test PRIVATE engine)
target_compile_options(c99_test PRIVATE -Wall -Wextra -pedantic-errors)
set_target_properties(c99_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
add_test(NAME C99.GeneratesWhatTransformersDoes
  COMMAND c99_test ${PROJECT_SOURCE_DIR}/tests/fixtures/models/granitemoe)

set_target_properties(api_test c99_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

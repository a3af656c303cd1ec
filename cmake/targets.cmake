# How the project declares its libraries and tests.

add_library(moe_options INTERFACE)
target_include_directories(moe_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
# Option structs are written with designated initialisers that leave fields at their defaults.
target_compile_options(moe_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-sign-compare>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${ENGINE_WERROR}>>:-Werror>")

# moe_library(NAME SOURCES ... DEPS ...): an internal static library, moe_NAME.
function(moe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  add_library(moe_${name} STATIC ${arg_SOURCES})
  target_link_libraries(moe_${name} PUBLIC moe_options ${arg_DEPS})
endfunction()

# moe_test(NAME SOURCES ... DEPS ...): a GoogleTest program, NAME_test, whose cases CTest runs.
function(moe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE moe_test_support GTest::gtest_main ${arg_DEPS})
  # Test code is compiled far more often than it runs hot.
  target_compile_options(${name}_test PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0>")
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

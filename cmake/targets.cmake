# How the project declares its libraries and tests.

add_library(moe_options INTERFACE)
target_include_directories(moe_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
target_include_directories(moe_options SYSTEM INTERFACE ${ENGINE_FLATBUFFERS_INCLUDE_DIR})
# Option structs are written with designated initialisers that leave fields at their defaults.
target_compile_options(moe_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-sign-compare>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${ENGINE_WERROR}>>:-Werror>")

# Parsing the standard library and Abseil is most of what a small file costs, so it is done once.
# moe_precompile(NAME HEADERS...) makes moe_NAME, whose precompiled header other targets reuse.
function(moe_precompile name)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${name}.cc CONTENT "")
  add_library(moe_${name} OBJECT ${PROJECT_BINARY_DIR}/generated/${name}.cc)
  target_link_libraries(moe_${name} PRIVATE moe_options)
  target_precompile_headers(moe_${name} PRIVATE
    <algorithm> <cmath> <filesystem> <functional> <map> <memory> <mutex> <optional> <span> <sstream>
    <variant> <vector> <absl/status/statusor.h> ${ARGN})
endfunction()
moe_precompile(common_headers)

# moe_library(NAME SOURCES ... DEPS ...): an internal static library, moe_NAME.
function(moe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  add_library(moe_${name} STATIC ${arg_SOURCES})
  target_link_libraries(moe_${name} PUBLIC moe_options ${arg_DEPS})
  target_precompile_headers(moe_${name} REUSE_FROM moe_common_headers)
endfunction()

# moe_test(NAME SOURCES ... DEPS ...): a GoogleTest program, NAME_test, whose cases CTest runs
# with the label NAME.
function(moe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  add_executable(${name}_test ${arg_SOURCES})
  # The flags must be those of the precompiled header, which is built as library code.
  target_compile_options(${name}_test PRIVATE -fPIC)
  set_target_properties(${name}_test PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_link_libraries(${name}_test PRIVATE moe_test_support GTest::gtest_main ${arg_DEPS})
  # Test code is compiled far more often than it runs hot.
  target_compile_options(${name}_test PRIVATE -O0)
  target_precompile_headers(${name}_test REUSE_FROM moe_test_headers)
  list(JOIN batched_${name} : batched)  # See tests/gpu_batches.cmake.
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER *-${batched}
    PROPERTIES TIMEOUT 300 LABELS ${name})
endfunction()

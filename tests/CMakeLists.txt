find_package(GTest REQUIRED)
include(GoogleTest)

moe_precompile(test_headers <gmock/gmock.h> <gtest/gtest.h>)
target_compile_options(moe_test_headers PRIVATE -O0)
target_link_libraries(moe_test_headers PRIVATE GTest::gmock GTest::gtest)

moe_library(test_support SOURCES support/files.cc support/port.cc
  DEPS moe_base GTest::gmock GTest::gtest)
target_compile_definitions(moe_test_support PRIVATE MOE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
moe_library(team_problem SOURCES support/team_problem.cc DEPS moe_base)

if(ENGINE_CUDA)
  include(gpu_batches.cmake)
endif()

add_subdirectory(ops)
add_subdirectory(conformance)
add_subdirectory(graph)
add_subdirectory(scheduler)
add_subdirectory(serialization)
add_subdirectory(simulation)
add_subdirectory(engine)
add_subdirectory(apps)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(fp8)
add_subdirectory(packed)
add_subdirectory(benchmarks)
add_subdirectory(python)
add_subdirectory(abi)
add_subdirectory(install)

add_test(NAME Layering
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layering_test.cmake)

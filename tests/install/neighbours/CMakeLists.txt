cmake_minimum_required(VERSION 3.25)
project(neighbours LANGUAGES CXX)

find_package(engine 0.1 REQUIRED)
add_library(host OBJECT host.cc)
target_link_libraries(host PUBLIC engine::engine)

set(theirs glog gflags absl_strings absl_strings_internal absl_int128 absl_throw_delegate
  absl_raw_logging_internal)
add_executable(shared_host)
target_link_libraries(shared_host PRIVATE host ${theirs})

# Its copies are exported, so that they would take the place of any that the library left open.
list(TRANSFORM theirs REPLACE .+ :lib\\0.a)
add_executable(static_host)
target_link_libraries(static_host PRIVATE host ${theirs} gcc_s unwind)
set_target_properties(static_host PROPERTIES ENABLE_EXPORTS ON)

# A project of its own, built against an installed engine:
#   cmake -S apps/examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(engine_examples LANGUAGES CXX)

if(NOT TARGET engine::engine)
  find_package(engine 0.1 REQUIRED)
endif()

add_executable(train_tiny_moe train_tiny_moe.cc)
target_link_libraries(train_tiny_moe PRIVATE engine::engine)

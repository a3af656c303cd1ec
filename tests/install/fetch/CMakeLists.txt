# A project in C that fetches engine, and checks that it behaves as a guest.
cmake_minimum_required(VERSION 3.25)
project(host LANGUAGES C)
enable_testing()

function(targets_under folder result)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    targets_under(${child} more)
    list(APPEND targets ${more})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# A name that engine would be likely to use for another library, and one that it must not need.
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-16)
set(CMAKE_DISABLE_FIND_PACKAGE_GTest ON)

include(FetchContent)
FetchContent_Declare(engine GIT_REPOSITORY ${URL} GIT_TAG main
  SOURCE_DIR ${CLONE} BINARY_DIR ${CLONE_BUILD}
  # It lies within the clone, which starts empty.
  PATCH_COMMAND ${CMAKE_COMMAND} -E make_directory ${CLONE_BUILD})
FetchContent_MakeAvailable(engine)

targets_under(${CLONE} strays)
list(FILTER strays EXCLUDE REGEX "^(engine$|moe_)")
get_cmake_property(variables CACHE_VARIABLES)
foreach(name ${variables})
  get_property(type CACHE ${name} PROPERTY TYPE)
  if(type STREQUAL "BOOL" AND NOT name MATCHES "^(ENGINE|CMAKE|FETCHCONTENT)_")
    list(APPEND strays ${name})
  endif()
endforeach()
if(strays)
  message(FATAL_ERROR "engine has taken names that are not its own: ${strays}")
endif()

add_executable(host ${CLONE}/tests/engine/api/c99_test.c)
target_link_libraries(host PRIVATE engine::engine)

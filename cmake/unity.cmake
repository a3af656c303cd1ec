# Headers and their templates are most of what a file costs, so a build from nothing is several times
# quicker with files joined. A script finds those that can be, by the names that they declare.

set(ENGINE_UNITY "" CACHE STRING "Matches the targets whose C++ files are compiled in groups")

# The absolute paths of a target's C++ files that have no flags of their own, and all its others.
function(moe_sort_sources target joinable_result others_result)
  get_target_property(sources ${target} SOURCES)
  get_target_property(folder ${target} SOURCE_DIR)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder} OUTPUT_VARIABLE path)
    set(own_flags "")
    foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
      get_property(value SOURCE ${path} TARGET_DIRECTORY ${target} PROPERTY ${property})
      string(APPEND own_flags "${value}")
    endforeach()
    if(path MATCHES "\\.cc$" AND own_flags STREQUAL "")
      list(APPEND joinable ${path})
    else()
      list(APPEND others ${source})
    endif()
  endforeach()
  set(${joinable_result} ${joinable} PARENT_SCOPE)
  set(${others_result} ${others} PARENT_SCOPE)
endfunction()

function(moe_join_sources target)
  moe_sort_sources(${target} paths kept)
  list(LENGTH paths count)
  if(count LESS 2)
    return()
  endif()
  execute_process(
    COMMAND ${ENGINE_PYTHON} -B scripts/lib/unity.py ${PROJECT_BINARY_DIR}/joined/${target} ${paths}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE groups COMMAND_ERROR_IS_FATAL ANY)
  set_property(TARGET ${target} PROPERTY SOURCES ${kept} ${groups})
  # GCC takes an included file for a header, in which an unnamed namespace would be a mistake.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()

# For the targets of `folder` and below.
function(moe_join_targets folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(FILTER targets INCLUDE REGEX "${ENGINE_UNITY}")
  # Its files see the public headers or the library's own, which share names.
  list(REMOVE_ITEM targets fuzz_replay_test)
  foreach(target IN LISTS targets)
    get_target_property(is_joined ${target} UNITY_BUILD)
    if(NOT is_joined)
      moe_join_sources(${target})
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(below IN LISTS folders)
    moe_join_targets(${below})
  endforeach()
endfunction()

if(ENGINE_UNITY)
  find_program(ENGINE_PYTHON python3 REQUIRED)
  moe_join_targets(${PROJECT_SOURCE_DIR})
endif()

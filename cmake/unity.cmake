# Headers and their templates are most of what a file costs, so a build from nothing is several times
# quicker with files joined. A script finds those that can be, by the names that they declare.

set(ENGINE_UNITY "" CACHE STRING "Matches the targets whose C++ files are compiled in groups")

function(moe_join_sources target)
  get_target_property(sources ${target} SOURCES)
  get_target_property(folder ${target} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  set(paths)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    list(APPEND paths ${source})
  endforeach()
  list(LENGTH paths count)
  if(count LESS 2)
    return()
  endif()
  execute_process(COMMAND ${ENGINE_PYTHON} scripts/lib/unity.py ${paths}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE groups COMMAND_ERROR_IS_FATAL ANY)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(path group IN ZIP_LISTS paths groups)
    set_source_files_properties(${path} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP g${group})
  endforeach()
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

find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(tools --compiler ${CMAKE_CXX_COMPILER} --dlpack ${ENGINE_DLPACK_INCLUDE_DIR})
if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME Abi.HasOnlyGrownSinceItsRecord
    COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/scripts/abi.py check $<TARGET_FILE:engine> ${tools})
  add_test(NAME Abi.TheCheckCatchesEachKindOfBreak
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_test.py ${tools})
endif()

add_executable(old_program_test old_program_test.c)
target_link_libraries(old_program_test PRIVATE engine)
target_compile_options(old_program_test PRIVATE -Wall -Wextra)
add_test(NAME Abi.ServesAProgramWithShorterStructs
  COMMAND old_program_test ${PROJECT_SOURCE_DIR}/tests/fixtures/models/granitemoe)

# scripts/bolt runs it.
add_executable(step_time EXCLUDE_FROM_ALL step_time.c)
target_link_libraries(step_time PRIVATE engine)

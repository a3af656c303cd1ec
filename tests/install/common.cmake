# What the scripts here share. Each works in SCRATCH, outside the checkout, which a failure leaves.
# CMakeLists.txt gives the variables.
include(${SETTINGS})
unset(ENV{DESTDIR})
unset(ENV{LD_LIBRARY_PATH})
execute_process(COMMAND mktemp --directory --tmpdir engine-test-XXXXXX
  OUTPUT_VARIABLE SCRATCH OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(REAL_PATH ${SCRATCH} SCRATCH)
set(granite ${ROOT}/tests/fixtures/models/granitemoe)

# Sets `output` to what the command printed.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${SCRATCH}
    RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "in ${SCRATCH}, ${ARGN}\nended with ${result}:\n${output}${errors}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect_output pattern)
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "expected ${pattern} in:\n${output}")
  endif()
endfunction()

function(expect_files folder)
  foreach(name ${ARGN})
    file(GLOB_RECURSE found ${folder}/${name})
    if(NOT found)
      message(FATAL_ERROR "${name} is not under ${folder}")
    endif()
  endforeach()
endfunction()

# Installs the build, and moves it to `prefix`.
function(install_at prefix)
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${SCRATCH}/elsewhere)
  file(RENAME ${SCRATCH}/elsewhere ${prefix})
endfunction()

function(build_against prefix source folder)
  if(NOT ENGINE_CUDA)
    set(CMAKE_CUDA_COMPILER NOTFOUND)
  endif()
  run(${CMAKE_COMMAND} -S ${source} -B ${folder} -G ${GENERATOR}
    -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
    -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER} -DCMAKE_CUDA_FLAGS=-Werror=all-warnings
    "-DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS} -Wall -Wextra -Werror")
  run(${CMAKE_COMMAND} --build ${folder})
endfunction()

# Builds a C99 program with pkg-config's flags alone. It compares its tokens with transformers'.
function(run_c99_against prefix)
  file(GLOB_RECURSE module ${prefix}/engine.pc)
  cmake_path(GET module PARENT_PATH modules)
  run(${CMAKE_COMMAND} -E env PKG_CONFIG_LIBDIR=${modules} pkg-config --cflags --libs "engine >= 0.1")
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${output}")
  run(${CMAKE_C_COMPILER} -std=c99 -pedantic-errors ${ROOT}/tests/engine/api/c99_test.c ${flags}
    -Wl,-rpath,${modules}/.. -o c99)
  run(./c99 ${granite})
endfunction()

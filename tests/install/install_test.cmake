# Installs the build, moves the prefix, and uses it as a stranger would: builds the example against
# it, trains, and runs the result. tests/CMakeLists.txt gives the variables.
cmake_minimum_required(VERSION 3.25)

# Sets `output` to what the command printed.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${SCRATCH}
    RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "${ARGN}\nended with ${result}:\n${output}${errors}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect_output pattern)
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "expected ${pattern} in:\n${output}")
  endif()
endfunction()

file(REMOVE_RECURSE ${SCRATCH})
file(MAKE_DIRECTORY ${SCRATCH})
unset(ENV{DESTDIR})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${SCRATCH}/elsewhere)
set(prefix ${SCRATCH}/prefix)
file(RENAME ${SCRATCH}/elsewhere ${prefix})
foreach(name moe.fbs dlpack.h ${MPI_MODULE})
  file(GLOB_RECURSE found ${prefix}/${name})
  if(NOT found)
    message(FATAL_ERROR "${name} is not installed")
  endif()
endforeach()

run(${CMAKE_COMMAND} -S ${ROOT}/apps/examples -B example -G ${GENERATOR}
  -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_CXX_COMPILER=${COMPILER}
  "-DCMAKE_CXX_FLAGS=${FLAGS} -Wall -Wextra -Werror")
run(${CMAKE_COMMAND} --build example)
run(example/train_tiny_moe tiny.moe)
# An even guess among 256 bytes costs ln 256 = 5.545.
expect_output("step 0: loss 5\\.[4-6].*step 100: loss 0\\.0")

# Safetensors with the ids of "A ". CMake itself cannot write a zero byte.
set(header [[{"input_ids":{"dtype":"I32","shape":[1,2],"data_offsets":[0,8]}}]])
execute_process(COMMAND printf [[\100\0\0\0\0\0\0\0%sA\0\0\0 \0\0\0]] ${header}
  OUTPUT_FILE ${SCRATCH}/ids.safetensors COMMAND_ERROR_IS_FATAL ANY)
set(engine ${prefix}/bin/engine)
run(${engine} run tiny.moe -i ids.safetensors -o logits.safetensors --device cpu --ranks 2)
file(STRINGS ${SCRATCH}/logits.safetensors output REGEX logits)
expect_output("shape.:.1,2,256.")

run(${engine} generate tiny.moe --raw -p "A mixture" --max-tokens 55 --device cpu --ranks 2)
expect_output("of experts sends each token to a few of its many MLPs")
file(REMOVE_RECURSE ${SCRATCH})

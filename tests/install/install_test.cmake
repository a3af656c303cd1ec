# Installs the build, moves the prefix, and uses it as a stranger would: builds a C99 program and the
# examples against it, trains, and runs the result.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

set(prefix ${SCRATCH}/prefix)
install_at(${prefix})
expect_files(${prefix} moe.fbs dlpack.h tiles.cuh ${MPI_MODULE})
run_c99_against(${prefix})

# Eager binding finds every import at load, so none may come from a library that is opened on demand.
file(GLOB_RECURSE library ${prefix}/libengine.so.1)
run(readelf --wide --dynamic --dyn-syms ${library})
if(output MATCHES "\\[lib(nccl|cu|mpi)[^\n]*|UND (nccl|cu[A-Zbd])[^\n]*")
  message(FATAL_ERROR "the library imports ${CMAKE_MATCH_0}")
endif()
run(${CMAKE_COMMAND} -E env LD_BIND_NOW=1 ./c99 ${granite})

build_against(${prefix} ${ROOT}/apps/examples example)
run(example/train_tiny_moe tiny.moe)
# An even guess among 256 bytes costs ln 256 = 5.545.
expect_output("step 0: loss 5\\.[4-6].*step 100: loss 0\\.0")

if(ENGINE_CUDA)
  execute_process(COMMAND ${SCRATCH}/example/tile_all_reduce 4
    OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if("$ENV{ENGINE_REQUIRE_GPU}" OR NOT output MATCHES "there is no GPU")
    expect_output("^4 ranks, 300 x 500 results each: 0 wrong")
  endif()
endif()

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

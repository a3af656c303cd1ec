# Commits the working tree to a new repository, and builds a host that fetches it by URL.
#
# The clone is built with this build's settings, in a folder at the same relative path, and the
# compilers run there. ccache then sees the commands that it has seen, and compiles nothing.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

set(git git --git-dir=${SCRATCH}/origin.git)
run(${git} init --bare --initial-branch=main)
list(APPEND git -C ${ROOT} --work-tree=. -c core.looseCompression=0
  -c user.name=test -c user.email=test@localhost -c commit.gpgSign=false)
run(${git} add CMakeLists.txt cmake apps engine graph ops scheduler scripts serialization tests)
run(${git} commit --no-verify --message "The working tree")

set(clone ${SCRATCH}/engine)
file(RELATIVE_PATH folder ${ROOT} ${BUILD})
if(folder MATCHES "^\\.\\./")
  set(folder build)
endif()
set(launcher bash ${CMAKE_CURRENT_LIST_DIR}/fetch/compile.sh ${clone} ${clone}/${folder} ${BUILD})
file(WRITE ${SCRATCH}/host.cmake "
  include(${SETTINGS})
  set(CMAKE_C_FLAGS [[${CMAKE_CXX_FLAGS}]] CACHE STRING {})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher} CACHE STRING {})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${launcher} CACHE STRING {})")
set(configure ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/fetch -B host -G Ninja -C host.cmake
  -DURL=file://${SCRATCH}/origin.git -DCLONE=${clone} -DCLONE_BUILD=${clone}/${folder}
  -DENGINE_CUTLASS_INCLUDE_DIR=${CUTLASS})

execute_process(COMMAND ${configure} -DCMAKE_DISABLE_FIND_PACKAGE_absl=ON
  WORKING_DIRECTORY ${SCRATCH} OUTPUT_QUIET ERROR_VARIABLE output)
expect_output("apt-get install libabsl-dev\n")

# ccache remembers CUTLASS's headers by their paths from the build folder.
file(CREATE_LINK ${ROOT}/.deps ${clone}/.deps SYMBOLIC)
run(${configure} -DCMAKE_DISABLE_FIND_PACKAGE_absl=OFF)
run(${CMAKE_COMMAND} --build host)
run(host/host ${granite})
run(${CMAKE_CTEST_COMMAND} --test-dir host --show-only)
expect_output("Total Tests: 0")
file(REMOVE_RECURSE ${SCRATCH})

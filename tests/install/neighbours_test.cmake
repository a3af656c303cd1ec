# Builds a host that has a glog and an Abseil of its own, once static and once shared.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

install_at(${SCRATCH}/prefix)
build_against(${SCRATCH}/prefix ${CMAKE_CURRENT_LIST_DIR}/neighbours host)
run(host/static_host ${granite})
run(host/shared_host ${granite})
file(REMOVE_RECURSE ${SCRATCH})

if(CMAKE_CROSSCOMPILING)
  return()
endif()

# How this build was made, which the scripts repeat. A host of a sanitised library needs its flags.
set(settings "")
string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
foreach(name CMAKE_BUILD_TYPE CMAKE_C_COMPILER CMAKE_CXX_COMPILER CMAKE_CUDA_COMPILER
    CMAKE_CXX_FLAGS CMAKE_CXX_FLAGS_${type} CMAKE_CUDA_FLAGS
    ENGINE_BOLT_COMPATIBLE ENGINE_CUDA ENGINE_CUDA_ARCHITECTURES ENGINE_UNITY ENGINE_WERROR)
  if(DEFINED ${name})
    string(APPEND settings "set(${name} [[${${name}}]] CACHE STRING \"\")\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT settings.cmake CONTENT "${settings}" @ONLY)

function(moe_script_test name script seconds)
  add_test(NAME ${name}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR}
      -DSETTINGS=${CMAKE_CURRENT_BINARY_DIR}/settings.cmake -DGENERATOR=${CMAKE_GENERATOR}
      -DMPI_MODULE=$<$<TARGET_EXISTS:engine_mpi>:libengine_mpi.so> ${ARGN}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${seconds})
endfunction()

moe_script_test(Install.TheExampleTrainsAndItsModelRuns install_test.cmake 300)
moe_script_test(Install.ServesAHostWithItsOwnGlogAndAbseil neighbours_test.cmake 300)
moe_script_test(Install.ThePackagesRunAwayFromTheCheckout packages_test.cmake 300)
# If ccache has lost this build's objects, it compiles the whole library.
moe_script_test(Install.FetchContentBuildsItAsASubproject fetch_test.cmake 3600
  -DCUTLASS=${ENGINE_CUTLASS_INCLUDE_DIR})

# The tests build it against the installed package. Here it is only known to the linter.
add_library(neighbours_host OBJECT EXCLUDE_FROM_ALL neighbours/host.cc)
target_link_libraries(neighbours_host PRIVATE engine)

moe_library(api
  SOURCES
    boundary.cc
    checkpoint.cc
    context.cc
    conversions.cc
    einsum.cc
    experimental.cc
    gemm.cc
    graph.cc
    graph_finish.cc
    handles.cc
    heap.cc
    kernels.cc
    layer.cc
    model.cc
    ranks.cc
    stepper.cc
    team.cc
    text.cc
    trace.cc
    train.cc
    tune.cc
  DEPS moe_ranks moe_runtime moe_text moe_tools moe_train $<TARGET_NAME_IF_EXISTS:moe_nccl>
    $<TARGET_NAME_IF_EXISTS:moe_peer>)
target_include_directories(moe_api PUBLIC ../include ${ENGINE_DLPACK_INCLUDE_DIR})
set_source_files_properties(boundary.cc PROPERTIES
  COMPILE_DEFINITIONS MOE_VERSION="${PROJECT_VERSION}")
if(TARGET moe_heap)
  set_source_files_properties(heap.cc PROPERTIES COMPILE_DEFINITIONS MOE_CUDA)
endif()

# The header for users' kernels has, in the build tree too, the name under which it is installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/engine/experimental)
foreach(name tiles tiles.cuh)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/ops/cuda/${name}
    ${PROJECT_BINARY_DIR}/include/engine/experimental/${name} SYMBOLIC)
endforeach()

# libengine. Its users get the public headers and nothing else.
add_library(engine SHARED $<TARGET_OBJECTS:moe_api>)
add_library(engine::engine ALIAS engine)
target_include_directories(engine INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/../include>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<BUILD_INTERFACE:${ENGINE_DLPACK_INCLUDE_DIR}>)
target_compile_features(engine INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
target_link_libraries(engine PRIVATE
  moe_ranks moe_runtime moe_text moe_tools moe_train $<TARGET_NAME_IF_EXISTS:moe_nccl>)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(engine PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined
  ${bolt_link_options})
set_target_properties(engine PROPERTIES SOVERSION 1 LINK_DEPENDS ${exports} LINKER_LANGUAGE CXX)

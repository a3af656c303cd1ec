add_subdirectory(text)

moe_library(runtime
  SOURCES
    agreement.cc
    balancer.cc
    context.cc
    direct_call.cc
    direct_einsum.cc
    direct_gemm.cc
    direct_team_gemm.cc
    einsum_graph.cc
    gemm_graph.cc
    graph_inputs.cc
    host_tensor.cc
    kernels/child_prober.cc
    kernels/child_process.cc
    kernels/devices.cc
    kernels/kernel_cache.cc
    kernels/kernel_options.cc
    kernels/kernel_source.cc
    kernels/local_prober.cc
    kernels/this_build.cc
    layer.cc
    model.cc
    page_book.cc
    ragged_step_checks.cc
    row_counter.cc
    run_graph.cc
    run_language_model.cc
    serving_program.cc
    step_checks.cc
    step_runner.cc
    stepper.cc
    target.cc
    tensor_team.cc
    weight_quantiser.cc
  DEPS moe_cpu moe_probe moe_scheduler moe_serialization absl::inlined_vector
    ${CMAKE_DL_LIBS})
if(TARGET moe_cuda)
  target_link_libraries(moe_runtime PUBLIC moe_cuda)
  target_compile_definitions(moe_runtime PRIVATE MOE_CUDA)
endif()

add_subdirectory(train)
add_subdirectory(tools)
add_subdirectory(api)

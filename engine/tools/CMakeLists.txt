moe_library(tools
  SOURCES ceilings.cc collective_bench.cc doctor.cc emulated_link.cc footprint.cc gemm_bench.cc layer_bench.cc overlap_bench.cc
    lockstep.cc plan_report.cc race.cc reports.cc team_bench.cc tune.cc tuner.cc workbench.cc
  DEPS moe_train nlohmann_json::nlohmann_json)
if(TARGET moe_cuda)
  target_link_libraries(moe_tools PUBLIC moe_peer)
  target_link_libraries(moe_tools PUBLIC moe_contenders)
  set_source_files_properties(collective_bench.cc emulated_link.cc PROPERTIES COMPILE_DEFINITIONS MOE_CUDA)
endif()

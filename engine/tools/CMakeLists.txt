moe_library(tools
  SOURCES ceilings.cc doctor.cc emulated_link.cc footprint.cc gemm_bench.cc layer_bench.cc overlap_bench.cc
    plan_report.cc race.cc reports.cc tune.cc tuner.cc workbench.cc
  DEPS moe_train nlohmann_json::nlohmann_json)
if(TARGET moe_cuda)
  set_source_files_properties(emulated_link.cc PROPERTIES COMPILE_DEFINITIONS MOE_CUDA)
endif()

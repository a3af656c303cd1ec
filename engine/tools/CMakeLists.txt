moe_library(tools
  SOURCES ceilings.cc footprint.cc layer_bench.cc reports.cc workbench.cc
  DEPS moe_runtime nlohmann_json::nlohmann_json)

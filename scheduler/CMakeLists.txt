moe_library(scheduler
  SOURCES arena.cc arrangement.cc buffers.cc checker.cc collectives.cc executor.cc gates.cc ordering.cc
    plan.cc planner.cc strategy.cc team_fusion.cc timeline.cc trace.cc
  DEPS moe_graph moe_select PkgConfig::moe_xxhash)

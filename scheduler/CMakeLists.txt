moe_library(scheduler
  SOURCES arena.cc checker.cc executor.cc ordering.cc planner.cc
  DEPS moe_graph moe_select)

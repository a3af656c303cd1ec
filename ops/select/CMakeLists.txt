moe_library(select
  SOURCES back_end.cc kernel_table.cc needs.cc policy.cc selector.cc verdicts.cc
  DEPS moe_defs)

add_subdirectory(probe)

moe_library(cpu
  SOURCES
    counter.cc
    cpu_device.cc
    cpu_stream.cc
    machine.cc
    reference/attention.cc
    reference/experts.cc
    reference/matrix.cc
    reference/rows.cc
    reference/sample.cc
    reference/variants.cc
    thread_pool.cc
  DEPS moe_select absl::function_ref Threads::Threads)

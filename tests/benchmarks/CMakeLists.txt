# moe_benchmark(NAME SOURCES ... DEPS ... [SMOKE FILTER]): a Google Benchmark program, NAME_benchmark,
# optimised as the library is. CTest runs its cases once, or those that match FILTER, and ignores
# their times.
function(moe_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SMOKE" "SOURCES;DEPS")
  add_executable(${name}_benchmark ${arg_SOURCES})
  target_link_libraries(${name}_benchmark PRIVATE moe_options benchmark::benchmark_main ${arg_DEPS})
  set_target_properties(${name}_benchmark PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
  add_test(NAME Benchmark.${name}
    COMMAND ${name}_benchmark --benchmark_min_time=0 --benchmark_filter=${arg_SMOKE})
endfunction()

moe_library(test_workloads SOURCES workloads.cc DEPS engine moe_test_support)
moe_benchmark(scaling SOURCES scaling_benchmark.cc DEPS moe_test_heap moe_test_workloads
  SMOKE "(LoadFile|PlanServing)/usual")

moe_interposer(test_comparisons OBJECT comparisons.cc)
moe_test(scaling SOURCES scaling_test.cc DEPS moe_test_comparisons moe_test_heap moe_test_workloads)
set_target_properties(scaling_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

moe_benchmark(probes SOURCES probes_benchmark.cc DEPS moe_runtime moe_test_support)

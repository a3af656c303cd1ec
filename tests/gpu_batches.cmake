# A process takes a second to start on a GPU, so CTest runs a program's GPU cases in batches. Cases
# that no line here takes remain tests of their own.
#
# Processes take turns on a GPU, and a kernel that spins uses up its whole turn. Hence three kinds:
#   sharing   run beside any test
#   spinning  kernels wait for other processes, which would slow every sharing test; these follow them
#   alone     cases have deadlines, or fill the GPU with kernels that wait for each other

# moe_gpu_batches(PROGRAM KIND COUNT PATTERN...): deals to COUNT tests the cases that match a pattern
# of GoogleTest's and that no earlier line has taken.
function(moe_gpu_batches program kind count)
  list(JOIN ARGN : wanted)
  list(JOIN batched_${program} : taken)
  foreach(number RANGE 1 ${count})
    set(name ${program}.cuda_${kind}_${number})
    math(EXPR index "${number} - 1")
    add_test(NAME ${name} COMMAND ${program}_test --gtest_filter=${wanted}-${taken})
    set_tests_properties(${name} PROPERTIES LABELS ${program} TIMEOUT 600
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${count};GTEST_SHARD_INDEX=${index}"
      SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests.\n(.  SKIPPED [^\n]*\n)+$")
    list(APPEND ${kind} ${name})
  endforeach()
  list(APPEND batched_${program} ${ARGN})
  return(PROPAGATE ${kind} batched_${program})
endfunction()

moe_gpu_batches(cli alone 1 BenchCollective.*cuda)
moe_gpu_batches(peer_memory alone 1 *cuda*)
moe_gpu_batches(public_heap alone 1 *cuda*)
moe_gpu_batches(ranks alone 1 */Failure.*tcp*cuda*)
moe_gpu_batches(tiles alone 1 *cuda*)

moe_gpu_batches(ranks spinning 4 *tcp*cuda*)

# The longest come first.
moe_gpu_batches(conformance sharing 9 *cuda*)
moe_gpu_batches(gemm sharing 4 *cuda*)
moe_gpu_batches(cli sharing 5 *cuda*)
moe_gpu_batches(runtime sharing 3 *cuda*)
moe_gpu_batches(train sharing 2 *cuda*)
moe_gpu_batches(gradients sharing 2 *cuda*)
moe_gpu_batches(einsum sharing 2 *cuda*)
foreach(program ranks tensor_parallel kernels serve api fp8 packed invariance einsum_api scheduler)
  moe_gpu_batches(${program} sharing 1 *cuda*)
endforeach()

set_tests_properties(${spinning} PROPERTIES DEPENDS "Python.cuda;${sharing}")
set_tests_properties(${alone} PROPERTIES DEPENDS "${spinning}" RUN_SERIAL ON)

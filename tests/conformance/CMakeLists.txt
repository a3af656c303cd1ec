# A library, so that it is optimised: it makes and compares millions of numbers.
moe_library(conformance_harness
  SOURCES harness.cc judge.cc operand.cc trial.cc
  DEPS moe_cpu)

moe_test(conformance
  SOURCES
    attention_cases.cc
    attention_gradient_cases.cc
    conformance_test.cc
    decoder_gradient_cases.cc
    gradient_cases.cc
    harness_test.cc
    large_offsets_test.cc
    paged_batch.cc
    product_cases.cc
    routing.cc
    rank_cases.cc
    routing_cases.cc
    row_cases.cc
    sample_cases.cc
    training_cases.cc
  DEPS moe_conformance_harness moe_test_devices PkgConfig::moe_highway)

moe_test(conformance
  SOURCES
    attention_cases.cc
    attention_gradient_cases.cc
    conformance_test.cc
    decoder_gradient_cases.cc
    gradient_cases.cc
    harness.cc
    harness_test.cc
    large_offsets_test.cc
    product_cases.cc
    rank_cases.cc
    routing_cases.cc
    row_cases.cc
    sample_cases.cc
    training_cases.cc
  DEPS moe_cpu moe_probe moe_test_devices PkgConfig::moe_highway)

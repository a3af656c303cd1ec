moe_library(graph
  SOURCES
    builder.cc
    graph.cc
    layers/attention.cc
    layers/decoder.cc
    layers/feed_forward.cc
    passes/differentiate.cc
    passes/fuse.cc
    passes/precision.cc
    passes/rewriter.cc
    passes/routing.cc
    passes/serving.cc
    text_form.cc
    validate.cc
  DEPS moe_defs)

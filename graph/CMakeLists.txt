moe_library(graph
  SOURCES
    builder.cc
    graph.cc
    layers/attention.cc
    layers/decoder.cc
    layers/feed_forward.cc
    text_form.cc
    validate.cc
  DEPS moe_defs)

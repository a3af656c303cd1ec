moe_test(graph SOURCES differentiate_test.cc graph_test.cc passes_test.cc DEPS moe_graph)

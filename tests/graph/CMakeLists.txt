moe_test(graph SOURCES graph_test.cc passes_test.cc DEPS moe_graph)

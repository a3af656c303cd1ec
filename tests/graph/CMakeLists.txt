moe_test(graph SOURCES differentiate_test.cc fuse_experts_test.cc graph_test.cc keep_log_sums_test.cc passes_test.cc DEPS moe_graph)

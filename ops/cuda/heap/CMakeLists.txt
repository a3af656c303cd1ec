moe_library(heap SOURCES mapping.cc neighbours.cc symmetric_heap.cc DEPS moe_cuda)

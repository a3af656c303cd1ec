moe_library(heap SOURCES filler.cc mapping.cc neighbours.cc symmetric_heap.cc DEPS moe_cuda)

moe_kernels(peer_kernels kernels.cu)
moe_library(peer
  SOURCES courier.cc delivery.cc loopback.cc peer_rank.cc
  DEPS moe_heap moe_peer_kernels moe_ranks)
target_compile_definitions(moe_peer INTERFACE MOE_PEER_MEMORY)

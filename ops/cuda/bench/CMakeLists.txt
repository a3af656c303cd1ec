moe_kernels(contender_kernels kernels.cu)
moe_library(contenders
  SOURCES nccl_contender.cc tile_contender.cc
  DEPS moe_contender_kernels moe_heap $<TARGET_NAME_IF_EXISTS:moe_nccl>)

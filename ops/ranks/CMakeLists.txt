moe_library(ranks
  SOURCES host_carrier.cc meeting.cc peers.cc processes.cc signature.cc threads.cc
  DEPS moe_base absl::function_ref)

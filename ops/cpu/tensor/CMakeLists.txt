target_sources(moe_cpu PRIVATE reference.cc)

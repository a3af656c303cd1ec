target_sources(moe_cpu PRIVATE attention.cc heads.cc reference.cc)

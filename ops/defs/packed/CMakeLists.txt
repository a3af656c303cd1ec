target_sources(moe_defs PRIVATE codec.cc ops.cc packing.cc)

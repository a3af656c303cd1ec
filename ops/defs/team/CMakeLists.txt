target_sources(moe_defs PRIVATE products.cc)

target_sources(moe_defs PRIVATE blocks.cc shard_norm.cc vocabulary.cc)

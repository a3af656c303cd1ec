target_sources(moe_defs PRIVATE head_products.cc latent_heads.cc paged_latents.cc)

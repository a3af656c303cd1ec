target_sources(moe_cpu PRIVATE
  quantisers.cc reference_products.cc reference_quantisers.cc weight_grad.cc)

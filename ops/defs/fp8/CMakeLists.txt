target_sources(moe_defs PRIVATE
  expert_scales.cc
  quantise_columns.cc
  quantise_rows.cc
  quantise_weights.cc
  route_quantise.cc
  rules.cc
  scaled_gemm.cc
  scaled_moves.cc
  scaled_routed_experts.cc
  scaled_swiglu.cc
  scaled_weight_grad.cc)

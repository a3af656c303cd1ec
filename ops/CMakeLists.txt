moe_library(base
  SOURCES base/attributes.cc base/dtype.cc base/logging.cc base/shape.cc base/status.cc
  DEPS absl::status absl::statusor absl::strings absl::str_format moe_glog)

moe_library(defs
  SOURCES
    defs/accumulate.cc
    defs/add.cc
    defs/add_into.cc
    defs/add_rms_norm.cc
    defs/attention.cc
    defs/attention_grad.cc
    defs/attention_inputs.cc
    defs/cache_write.cc
    defs/clamp.cc
    defs/clamp_grad.cc
    defs/clip_sequences.cc
    defs/collectives.cc
    defs/count_choices.cc
    defs/count_load.cc
    defs/cross_entropy.cc
    defs/cross_entropy_grad.cc
    defs/embedding.cc
    defs/embedding_grad.cc
    defs/ep_combine.cc
    defs/ep_combine_grad.cc
    defs/ep_dispatch.cc
    defs/ep_dispatch_grad.cc
    defs/ep_prepare.cc
    defs/grouped_gemm.cc
    defs/grouped_input_grad.cc
    defs/grouped_swiglu.cc
    defs/grouped_swiglu_grad.cc
    defs/grouped_weight_grad.cc
    defs/head_loss.cc
    defs/head_loss_grad.cc
    defs/keeping_attention.cc
    defs/keeping_swiglu.cc
    defs/kept_rows.cc
    defs/linear.cc
    defs/linear_bias_grad.cc
    defs/linear_input_grad.cc
    defs/linear_weight_grad.cc
    defs/op_def.cc
    defs/ops.cc
    defs/optimisers.cc
    defs/own_experts.cc
    defs/paged_attention.cc
    defs/pick_ranks.cc
    defs/rms_norm.cc
    defs/rms_norm_grad.cc
    defs/rms_norm_input_grad.cc
    defs/rms_norm_weight_grad.cc
    defs/rope.cc
    defs/rope_grad.cc
    defs/route.cc
    defs/route_grad.cc
    defs/routed_experts.cc
    defs/routed_swiglu_grad.cc
    defs/router_losses.cc
    defs/rules.cc
    defs/sample.cc
    defs/scatter_rows.cc
    defs/sigmoid_gate.cc
    defs/sigmoid_gate_grad.cc
    defs/slice.cc
    defs/slice_grad.cc
    defs/split_heads.cc
    defs/sum_blocks.cc
    defs/sum_rows.cc
    defs/sum_squares.cc
    defs/swiglu.cc
    defs/swiglu_grad.cc
    defs/take_rows.cc
  DEPS moe_base)

moe_library(select SOURCES select/kernel_table.cc DEPS moe_defs)

add_subdirectory(cpu)
target_sources(moe_cpu PRIVATE cpu/chunked_head.cc cpu/reference/split_heads.cc)
if(ENGINE_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(ranks)

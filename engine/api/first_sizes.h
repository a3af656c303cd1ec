#pragma once

// Written by scripts/abi.py.

#include "engine/c_api.h"
#include "engine/einsum.h"
#include "engine/gemm.h"
#include "engine/graph.h"
#include "engine/ranks.h"
#include "engine/step.h"
#include "engine/train.h"

namespace moe::api {

// The size with which a struct was first recorded: the least that a program gives.
template <typename Struct>
inline constexpr size_t kFirstSize = sizeof(Struct);

template <>
inline constexpr size_t kFirstSize<moe_allocator> = 32;
template <>
inline constexpr size_t kFirstSize<moe_balance> = 32;
template <>
inline constexpr size_t kFirstSize<moe_checkpoint_info> = 88;
template <>
inline constexpr size_t kFirstSize<moe_context_options> = 56;
template <>
inline constexpr size_t kFirstSize<moe_context_stats> = 32;
template <>
inline constexpr size_t kFirstSize<moe_einsum_call> = 64;
template <>
inline constexpr size_t kFirstSize<moe_einsum_gradients> = 32;
template <>
inline constexpr size_t kFirstSize<moe_einsum_info> = 40;
template <>
inline constexpr size_t kFirstSize<moe_einsum_options> = 64;
template <>
inline constexpr size_t kFirstSize<moe_extension> = 56;
template <>
inline constexpr size_t kFirstSize<moe_gemm_call> = 120;
template <>
inline constexpr size_t kFirstSize<moe_gemm_gradients> = 40;
template <>
inline constexpr size_t kFirstSize<moe_gemm_options> = 120;
template <>
inline constexpr size_t kFirstSize<moe_graph_attention_options> = 64;
template <>
inline constexpr size_t kFirstSize<moe_graph_finish_options> = 56;
template <>
inline constexpr size_t kFirstSize<moe_graph_gemm_options> = 136;
template <>
inline constexpr size_t kFirstSize<moe_graph_moe_options> = 64;
template <>
inline constexpr size_t kFirstSize<moe_group_options> = 64;
template <>
inline constexpr size_t kFirstSize<moe_host_link> = 64;
template <>
inline constexpr size_t kFirstSize<moe_initialiser> = 40;
template <>
inline constexpr size_t kFirstSize<moe_layer_call> = 88;
template <>
inline constexpr size_t kFirstSize<moe_layer_gradients> = 48;
template <>
inline constexpr size_t kFirstSize<moe_layer_options> = 72;
template <>
inline constexpr size_t kFirstSize<moe_losses> = 48;
template <>
inline constexpr size_t kFirstSize<moe_optimiser> = 120;
template <>
inline constexpr size_t kFirstSize<moe_page_layout> = 32;
template <>
inline constexpr size_t kFirstSize<moe_parameter_info> = 32;
template <>
inline constexpr size_t kFirstSize<moe_step> = 120;
template <>
inline constexpr size_t kFirstSize<moe_step_buffers> = 80;
template <>
inline constexpr size_t kFirstSize<moe_stepper_info> = 40;
template <>
inline constexpr size_t kFirstSize<moe_stepper_options> = 40;
template <>
inline constexpr size_t kFirstSize<moe_target> = 64;
template <>
inline constexpr size_t kFirstSize<moe_trainer_info> = 56;
template <>
inline constexpr size_t kFirstSize<moe_trainer_options> = 48;
template <>
inline constexpr size_t kFirstSize<moe_update> = 48;

}  // namespace moe::api

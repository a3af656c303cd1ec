#include "ops/cuda/variants.h"

#include <bit>

#include "ops/cuda/cublaslt.h"
#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/gradient_launchers.h"

namespace moe::cuda {
namespace {

// A kernel that calls launcher(queue, call, options...).
template <typename Launcher, typename... Options>
Kernel Calling(Launcher launcher, Options... options) {
  return {[=](Stream& stream, const Call& call) {
    return Check(launcher(CudaStream::QueueOf(stream).For(call), call, options...),
                 "launching a kernel");
  }};
}

Kernel WithWorkspace(int64_t bytes, Kernel kernel) {
  kernel.workspace_bytes = bytes;
  return kernel;
}

float Float(const Problem& problem, std::string_view name) {
  return static_cast<float>(problem.attributes.Float(name));
}

// Prepares a launcher whose options are the named float attributes.
template <typename Launcher, typename... Names>
auto Taking(Launcher launcher, Names... names) {
  return [=](const Problem& problem) -> StatusOr<Kernel> {
    return Calling(launcher, Float(problem, names)...);
  };
}

// Likewise for integer attributes.
template <typename Launcher, typename... Names>
auto TakingInts(Launcher launcher, Names... names) {
  return [=](const Problem& problem) {
    return Calling(launcher, static_cast<int>(problem.attributes.Int(names))...);
  };
}

AttentionOptions AttentionOptionsOf(const Problem& problem) {
  return {Float(problem, "scale"), static_cast<int>(problem.attributes.Int("window")),
          problem.attributes.Bool("decode")};
}

// Rows that are whole 16-byte vectors of bf16.
bool HasVectorRows(const Tensor& tensor) {
  return tensor.dtype == DType::kBF16 && tensor.dims[tensor.dims.rank() - 1] % 8 == 0;
}

bool FitsTensorCores(const Problem& problem) {
  return HasVectorRows(problem.inputs[1]) && HasVectorRows(problem.outputs[0]);
}

// From about 128 rows an expert on, arithmetic and not memory sets the pace.
bool HasBusyExperts(const Problem& problem) {
  return problem.outputs[0].dims[0] * problem.occupancy >= 128 * problem.inputs[1].dims[0];
}

// Gathering in the loads saves a pass over the rows, but rules out sharing them between a pair of
// blocks. For wide experts with many rows the pass is the smaller cost.
bool FitsHopperSwiglu(const Problem& problem) {
  const bool wide_and_busy = problem.inputs[1].dims[1] >= 4096 && HasBusyExperts(problem);
  return FitsTensorCores(problem) && !(problem.inputs[3].present() && wide_and_busy);
}

bool FitsHopperGradient(const Problem& problem) {
  return HasVectorRows(problem.inputs[0]) && HasVectorRows(problem.inputs[1]);
}

bool FitsStreamingLinear(const Problem& problem) {
  return HasVectorRows(problem.inputs[1]) && problem.inputs[0].dims[0] <= kMaxStreamingLinearRows;
}

// Streaming reads an expert once for each token that chose it, so it wants few experts shared.
bool FitsStreamingExperts(const Problem& problem) {
  const Tensor& w_out = problem.inputs[2];
  const Dims& ids = problem.outputs[0].dims;
  const bool few =
      ids[0] == 1 || (ids[0] <= kMaxStreamingTokens && 2 * ids.Count() <= w_out.dims[0]);
  return few && HasVectorRows(problem.inputs[1]) && HasVectorRows(w_out) &&
         std::max(w_out.dims[1], w_out.dims[2]) <= kMaxStreamingWidth;
}

bool FitsFlash(const Problem& problem) {
  const Tensor& q = problem.inputs[0];
  const Dims& cache = problem.inputs[4].dims;
  return q.dtype == DType::kBF16 && (cache[4] == 64 || cache[4] == 128) &&
         q.dims[1] <= kMaxFlashGroup * cache[2] * cache[4];
}

bool FitsAttentionInputs(const Problem& problem) {
  const uint64_t head_size = problem.inputs[4].dims[4];
  return head_size >= 16 && std::has_single_bit(head_size) &&
         problem.inputs[0].dims[1] <= kMaxAttentionInputColumns;
}

void AddTuned(KernelTable& table, const Chip& chip) {
  const auto add = [&](std::string_view op, std::string_view name, auto supports, auto prepare) {
    table.Add({.op = op, .name = name, .supports = supports, .prepare = prepare});
  };
  add("routed_experts", "streaming", FitsStreamingExperts, [](const Problem& problem) {
    const int64_t activations = problem.outputs[0].dims.Count() * problem.inputs[2].dims[2];
    return WithWorkspace(activations * SizeOf(DType::kBF16),
                         Calling(StreamingExperts, RouteOptionsOf(problem.attributes)));
  });
  if (chip.capability == 90) {
    const auto pairing_when_busy = [](auto launcher) {
      return [=](const Problem& problem) { return Calling(launcher, HasBusyExperts(problem)); };
    };
    add("grouped_gemm", "hopper", FitsTensorCores, pairing_when_busy(HopperGroupedGemm));
    add("grouped_swiglu", "hopper", FitsHopperSwiglu, pairing_when_busy(HopperGroupedSwiglu));
    add("keeping_swiglu", "hopper", FitsHopperSwiglu, pairing_when_busy(HopperKeepingSwiglu));
    add("grouped_input_grad", "hopper", FitsHopperGradient,
        pairing_when_busy(HopperGroupedInputGrad));
    add("grouped_weight_grad", "hopper", FitsHopperGradient, Taking(HopperGroupedWeightGrad));
  }
  add("grouped_gemm", "mma", FitsTensorCores, Taking(MmaGroupedGemm));

  add("linear", "streaming", FitsStreamingLinear, Taking(StreamingLinear, "scale"));
  for (Variant& variant : CublasLtVariants(chip)) table.Add(std::move(variant));

  add("paged_attention", "flash", FitsFlash, [chip](const Problem& problem) {
    const auto& in = problem.inputs;
    const FlashSplit split = PlanFlashSplit(chip, in[5].dims[0], in[0].dims, in[4].dims);
    return WithWorkspace(split.workspace_bytes,
                         Calling(FlashAttention, AttentionOptionsOf(problem), split.blocks));
  });
  add("attention_inputs", "fused", FitsAttentionInputs, [](const Problem& problem) {
    return Calling(AttentionInputs,
                   AttentionInputOptions{Float(problem, "epsilon"), Float(problem, "limit"),
                                         Float(problem, "rope_scale")});
  });
  add("add_rms_norm", "fused", nullptr, Taking(AddRmsNorm, "scale", "epsilon"));
}

void AddPortable(KernelTable& table) {
  const auto add = [&](std::string_view op, auto prepare) {
    table.Add({.op = op, .name = "portable", .portable = true, .prepare = prepare});
  };
  add("add", Taking(Add, "scale"));
  add("attention", [](const Problem& problem) {
    return Calling(PortableAttention, AttentionOptionsOf(problem),
                   static_cast<int>(problem.attributes.Int("head_size")));
  });
  add("cache_write", Taking(CacheWrite));
  add("clamp", Taking(Clamp, "limit"));
  add("clip_sequences", TakingInts(ClipSequences, "chunk"));
  add("count_load", Taking(CountLoad));
  add("embedding", Taking(Embedding, "scale"));
  add("ep_combine", Taking(EpCombine));
  add("ep_dispatch", Taking(EpDispatch));
  add("ep_prepare", [](const Problem& problem) {
    return WithWorkspace(EpPrepareWorkspace(problem.attributes.Int("experts")), Calling(EpPrepare));
  });
  add("grouped_gemm", Taking(PortableGroupedGemm));
  add("linear", Taking(PortableLinear, "scale"));
  add("paged_attention", [](const Problem& problem) {
    return Calling(PortablePagedAttention, AttentionOptionsOf(problem));
  });
  add("own_experts", TakingInts(OwnExperts, "rank", "per_rank"));
  add("pick_ranks", TakingInts(PickRanks, "per_rank", "skipped_rank"));
  add("rms_norm", Taking(RmsNorm, "epsilon"));
  add("rope", Taking(Rope, "scale"));
  add("route",
      [](const Problem& problem) { return Calling(Route, RouteOptionsOf(problem.attributes)); });
  add("sample", Taking(Sample));
  add("scatter_rows", Taking(ScatterRows));
  add("sigmoid_gate", Taking(SigmoidGate));
  add("slice", TakingInts(Slice, "begin"));
  add("sum_blocks", Taking(SumBlocks));
  add("sum_rows", Taking(SumRows));
  add("swiglu", Taking(Swiglu));
  add("take_rows", Taking(TakeRows));

  add("ep_combine_grad", Taking(EpDispatch));
  add("ep_dispatch_grad", Taking(EpDispatchGrad));
  add("grouped_input_grad", Taking(PortableGroupedInputGrad));
  add("grouped_weight_grad", Taking(PortableGroupedWeightGrad));
  add("linear_input_grad", Taking(PortableLinearInputGrad, "scale"));
  add("linear_weight_grad", Taking(PortableLinearWeightGrad, "scale"));
  add("route_grad", [](const Problem& problem) {
    return Calling(RouteGrad, RouteOptionsOf(problem.attributes));
  });
  add("routed_swiglu_grad", Taking(RoutedSwigluGrad));
  add("sigmoid_gate_grad", Taking(SigmoidGateGrad));
  add("swiglu_grad", Taking(SwigluGrad));

  add("accumulate", [](const Problem&) { return Calling(Add, 1.0F); });
  add("attention_grad", [](const Problem& problem) {
    const auto head_size = static_cast<int>(problem.attributes.Int("head_size"));
    return WithWorkspace(PortableAttentionGradWorkspace(problem.inputs[2].dims, head_size),
                         Calling(PortableAttentionGrad, AttentionOptionsOf(problem), head_size));
  });
  add("clamp_grad", Taking(ClampGrad, "limit"));
  add("cross_entropy", Taking(CrossEntropy));
  add("cross_entropy_grad", Taking(CrossEntropyGrad));
  add("embedding_grad", Taking(EmbeddingGrad, "scale"));
  add("linear_bias_grad", [](const Problem& problem) {
    return WithWorkspace(LinearBiasGradWorkspace(problem.inputs[0].dims), Calling(LinearBiasGrad));
  });
  add("rms_norm_input_grad", Taking(RmsNormInputGrad, "epsilon"));
  add("rms_norm_weight_grad", [](const Problem& problem) {
    return WithWorkspace(
        RmsNormWeightGradWorkspace(problem.inputs[0].dims, problem.attributes.Int("length")),
        Calling(RmsNormWeightGrad, Float(problem, "epsilon")));
  });
  add("rope_grad", Taking(RopeGrad, "scale"));
  add("slice_grad", TakingInts(SliceGrad, "begin"));
}

}  // namespace

KernelTable MakeKernelTable(const Chip& chip) {
  KernelTable table;
  AddTuned(table, chip);
  AddPortable(table);
  return table;
}

}  // namespace moe::cuda

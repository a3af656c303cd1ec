#include "absl/strings/str_join.h"
#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/experimental/c_api.h"
#include "engine/tools/ceilings.h"
#include "engine/tools/layer_bench.h"
#include "engine/tools/overlap_bench.h"
#include "engine/tools/plan_report.h"
#include "engine/tools/reports.h"
#include "graph/text_form.h"
#include "scheduler/trace.h"
#include "serialization/atomic_file.h"
#include "serialization/hub/companions.h"
#include "serialization/hub/random_checkpoint.h"
#include "serialization/in_file.h"

struct moe_experimental_layer_bench {
  std::unique_ptr<moe::tools::LayerBench> bench;
};

struct moe_experimental_overlap_bench {
  moe::Target target;
  std::unique_ptr<moe::tools::OverlapBench> bench;
};

namespace moe::api {
namespace {

Status WriteWhole(const char* path, std::span<const std::byte> bytes) {
  AtomicFile file;
  MOE_RETURN_IF_ERROR(file.Open(path, std::ssize(bytes)));
  MOE_RETURN_IF_ERROR(file.Write(0, bytes));
  return file.Commit();
}

// With `glu` the layer has biases too.
StatusOr<moe_experimental_layer_bench*> CreateLayerBench(const moe_layer_options* options,
                                                         const moe_target* target,
                                                         const std::optional<Attributes>& glu) {
  MOE_ASSIGN_OR_RETURN(MoeConfig config, ToMoeConfig(options));
  config.biased = glu.has_value();
  config.glu = glu.value_or(Attributes());
  MOE_ASSIGN_OR_RETURN(const Target opened, OpenLoneTarget(target, "this tool"));
  MOE_ASSIGN_OR_RETURN(const LayerOptions quantisation, QuantisationOf(options));
  MOE_ASSIGN_OR_RETURN(auto created,
                       tools::LayerBench::Create(opened, options->hidden, config, quantisation));
  return new moe_experimental_layer_bench{std::move(created)};
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_experimental_read_safetensors(const char* path, moe_tensors** tensors) {
  return Produce(tensors, [&]() -> StatusOr<moe_tensors*> {
    MOE_REQUIRE_POINTER(path);
    MOE_ASSIGN_OR_RETURN(Safetensors file, ReadSafetensors(path));
    return new moe_tensors(std::move(file));
  });
}

MOE_API moe_error* moe_experimental_write_safetensors(const char* path,
                                                      const moe_named_tensor* tensors,
                                                      size_t count) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(path);
    MOE_ASSIGN_OR_RETURN(const NamedViews views, ToHostViews(tensors, count));
    std::vector<NamedTensor> named;
    for (const auto& [name, view] : views) {
      const size_t bytes = view.dims.Count() * SizeOf(view.dtype);
      named.push_back({name, view.dtype, view.dims, {view.as<const std::byte>(), bytes}});
    }
    return WriteSafetensors(named, path);
  });
}

MOE_API moe_error* moe_experimental_write_file(const char* path, const void* data, size_t bytes) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(path);
    MOE_REQUIRE_ARRAY(data, bytes);
    return InFile(path, WriteWhole(path, {static_cast<const std::byte*>(data), bytes}));
  });
}

MOE_API moe_error* moe_experimental_random_checkpoint(const char* config_json, uint64_t seed,
                                                      moe_checkpoint** checkpoint) {
  return Produce(checkpoint, [&]() -> StatusOr<moe_checkpoint*> {
    MOE_REQUIRE_POINTER(config_json);
    MOE_ASSIGN_OR_RETURN(Checkpoint drawn, RandomCheckpoint(config_json, seed));
    return new moe_checkpoint(std::move(drawn));
  });
}

MOE_API moe_error* moe_experimental_describe(const moe_checkpoint* checkpoint,
                                             const moe_target* target, moe_buffer** json) {
  return Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_ASSIGN_OR_RETURN(const Target opened, OpenLoneTarget(target, "this tool"));
    MOE_ASSIGN_OR_RETURN(std::string text, tools::DescribeAsJson(*checkpoint->checkpoint, opened));
    return new moe_buffer(std::move(text));
  });
}

MOE_API moe_error* moe_experimental_ignored_settings(const moe_checkpoint* checkpoint,
                                                     moe_buffer** text) {
  return Produce(text, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_ASSIGN_OR_RETURN(const auto keys, hub::IgnoredGenerationSettings(*checkpoint->checkpoint));
    return new moe_buffer(absl::StrJoin(keys, ", "));
  });
}

MOE_API moe_error* moe_experimental_ignored_training_settings(const moe_checkpoint* checkpoint,
                                                              moe_buffer** text) {
  return Produce(text, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_ASSIGN_OR_RETURN(const auto settings,
                         hub::IgnoredTrainingSettings(*checkpoint->checkpoint));
    return new moe_buffer(absl::StrJoin(settings, ", "));
  });
}

MOE_API moe_error* moe_experimental_print_graph(const moe_checkpoint* checkpoint, uint32_t flags,
                                                moe_buffer** text) {
  return Produce(text, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_RETURN_IF_ERROR(CheckFlags(flags, MOE_EXPERIMENTAL_DOT));
    const Graph& graph = checkpoint->checkpoint->graph;
    return new moe_buffer(flags == MOE_EXPERIMENTAL_DOT ? ToDot(graph) : ToText(graph));
  });
}

MOE_API moe_error* moe_experimental_plan(const moe_checkpoint* checkpoint, const moe_target* target,
                                         const moe_experimental_plan_options* options,
                                         moe_buffer** json) {
  return Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_ASSIGN_OR_RETURN(const auto given, OrDefaults("moe_experimental_plan_options", options));
    MOE_RETURN_IF_ERROR(CheckFlags(
        given.flags, MOE_EXPERIMENTAL_DECODE | MOE_EXPERIMENTAL_TRAIN | MOE_EXPERIMENTAL_RECOMPUTE |
                         MOE_EXPERIMENTAL_AS_H100 | MOE_EXPERIMENTAL_SUMMARY));
    MOE_ASSIGN_OR_RETURN(const Fp8Recipe fp8, ToFp8Recipe(given.fp8));
    MOE_ASSIGN_OR_RETURN(TargetOptions alone, ToTargetOptions(target));
    if (alone.ranks) return Unsupported("this tool runs on one rank, and its target has a group");
    const tools::PlanRequest request{
        .tokens = given.tokens == 0 ? 1 : given.tokens,
        .decode = (given.flags & MOE_EXPERIMENTAL_DECODE) != 0,
        .train = (given.flags & MOE_EXPERIMENTAL_TRAIN) != 0,
        .recompute = (given.flags & MOE_EXPERIMENTAL_RECOMPUTE) != 0,
        .fp8 = fp8,
        .ranks = given.ranks == 0 ? 1 : given.ranks,
        .tensor_ranks = std::exchange(alone.tensor_ranks, 1),
        .link = {given.link_bytes_per_second, given.link_latency_seconds},
        .as_h100 = (given.flags & MOE_EXPERIMENTAL_AS_H100) != 0,
        .summary = (given.flags & MOE_EXPERIMENTAL_SUMMARY) != 0};
    MOE_ASSIGN_OR_RETURN(const Target opened, Target::Open(alone));
    MOE_ASSIGN_OR_RETURN(std::string text,
                         tools::PlanAsJson(*checkpoint->checkpoint, opened, request));
    return new moe_buffer(std::move(text));
  });
}

MOE_API moe_error* moe_experimental_measure_ceilings(const moe_target* target, moe_buffer** json) {
  return Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_ASSIGN_OR_RETURN(const Target opened, OpenLoneTarget(target, "this tool"));
    MOE_ASSIGN_OR_RETURN(const tools::Ceilings ceilings, tools::MeasureCeilings(opened));
    return new moe_buffer(tools::ToJson(opened, ceilings));
  });
}

MOE_API moe_error* moe_experimental_layer_bench_create(const moe_layer_options* options,
                                                       const moe_target* target,
                                                       moe_experimental_layer_bench** bench) {
  return Produce(bench, [&] { return CreateLayerBench(options, target, std::nullopt); });
}

MOE_API moe_error* moe_experimental_layer_bench_create_biased(
    const moe_layer_options* options, double limit, double slope, double shift,
    const moe_target* target, moe_experimental_layer_bench** bench) {
  return Produce(bench, [&] {
    return CreateLayerBench(options, target,
                            Attributes{{"limit", limit}, {"slope", slope}, {"shift", shift}});
  });
}

MOE_API moe_error* moe_experimental_layer_bench_run(moe_experimental_layer_bench* bench,
                                                    int64_t tokens, uint32_t flags,
                                                    moe_buffer** json) {
  return Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(bench);
    MOE_RETURN_IF_ERROR(CheckFlags(flags, MOE_EXPERIMENTAL_TIME_STEPS));
    MOE_ASSIGN_OR_RETURN(const tools::LayerTiming timing,
                         bench->bench->Run(tokens, flags == MOE_EXPERIMENTAL_TIME_STEPS));
    return new moe_buffer(tools::ToJson(timing));
  });
}

MOE_API void moe_experimental_layer_bench_free(moe_experimental_layer_bench* bench) {
  delete bench;
}

MOE_API moe_error* moe_experimental_overlap_bench_create(const moe_layer_options* options,
                                                         int32_t ranks, const moe_target* target,
                                                         moe_experimental_overlap_bench** bench) {
  return Produce(bench, [&]() -> StatusOr<moe_experimental_overlap_bench*> {
    MOE_ASSIGN_OR_RETURN(const MoeConfig config, ToMoeConfig(options));
    MOE_ASSIGN_OR_RETURN(const LayerOptions asked, QuantisationOf(options));
    if (asked.fp8 || asked.packing)
      return Unsupported("the benchmark of overlap takes no quantisation");
    MOE_ASSIGN_OR_RETURN(Target opened, OpenLoneTarget(target, "this tool"));
    MOE_ASSIGN_OR_RETURN(auto created,
                         tools::OverlapBench::Create(opened, options->hidden, config, ranks));
    return new moe_experimental_overlap_bench{std::move(opened), std::move(created)};
  });
}

MOE_API moe_error* moe_experimental_overlap_bench_run(moe_experimental_overlap_bench* bench,
                                                      int64_t tokens, double link_bytes_per_second,
                                                      uint32_t flags, moe_buffer** json) {
  return Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(bench);
    MOE_RETURN_IF_ERROR(CheckFlags(
        flags, MOE_EXPERIMENTAL_TRACE | MOE_EXPERIMENTAL_TRAIN | MOE_EXPERIMENTAL_PADDED));
    const bool train = (flags & MOE_EXPERIMENTAL_TRAIN) != 0;
    const bool padded = (flags & MOE_EXPERIMENTAL_PADDED) != 0;
    Tracer tracer(bench->target.device);
    Observer* observer = (flags & MOE_EXPERIMENTAL_TRACE) != 0 ? &tracer : nullptr;
    MOE_ASSIGN_OR_RETURN(const tools::OverlapTiming timing,
                         bench->bench->Run(tokens, link_bytes_per_second, train, padded, observer));
    std::string trace;
    if (observer != nullptr) {
      MOE_ASSIGN_OR_RETURN(trace, tracer.ToJson());
    }
    return new moe_buffer(tools::ToJson(bench->target, link_bytes_per_second, timing, trace));
  });
}

MOE_API void moe_experimental_overlap_bench_free(moe_experimental_overlap_bench* bench) {
  delete bench;
}

}  // extern "C"
}  // namespace moe::api

#include "engine/stepper.h"

#include <functional>

#include "absl/container/inlined_vector.h"
#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/step.h"
#include "graph/validate.h"
#include "ops/defs/paging.h"

struct moe_stepper {
  std::unique_ptr<const moe::Stepper> stepper;
};

namespace moe::api {
namespace {

// Enough for the layers of any published model, so that a step allocates nothing.
using Caches = absl::InlinedVector<Tensor, 128>;

StatusOr<RaggedStep> ToRaggedStep(const Stepper& stepper, const moe_step* given, Caches& caches) {
  MOE_READ_STRUCT("moe_step", given);
  MOE_RETURN_IF_ERROR(CheckFlags(given->flags, MOE_ONE_TOKEN_EACH));
  MOE_REQUIRE(given->workspace != nullptr, "workspace is NULL");
  MOE_REQUIRE(given->caches != nullptr || given->cache_count == 0, "caches is NULL");
  const size_t cache_count = stepper.program().values.caches.size();
  MOE_REQUIRE(given->cache_count == cache_count, "cache_count is ", given->cache_count,
              ", expected ", cache_count);
  const DLDevice device = ToDlpack(stepper.target().device->info());
  RaggedStep step{.output_rows = {nullptr, DType::kI32, {0}},
                  .logits = {nullptr, DType::kF32, {0, stepper.program().info.vocabulary}},
                  .workspace = {static_cast<std::byte*>(given->workspace), given->workspace_bytes},
                  .decode = given->flags == MOE_ONE_TOKEN_EACH,
                  .most_tokens = given->most_tokens};
  MOE_ASSIGN_OR_RETURN(step.input_ids, FromDlpack("input_ids", given->input_ids, device));
  MOE_ASSIGN_OR_RETURN(step.new_tokens, FromDlpack("new_tokens", given->new_tokens, device));
  MOE_ASSIGN_OR_RETURN(step.lengths, FromDlpack("lengths", given->lengths, device));
  MOE_ASSIGN_OR_RETURN(step.page_table, FromDlpack("page_table", given->page_table, device));
  MOE_ASSIGN_OR_RETURN(step.load, OptionalFromDlpack("load", given->load, device));
  if (given->output_rows != nullptr) {
    MOE_ASSIGN_OR_RETURN(step.output_rows, FromDlpack("output_rows", given->output_rows, device));
    MOE_ASSIGN_OR_RETURN(step.logits, FromDlpack("logits", given->logits, device));
  }
  for (const DLTensor& cache : std::span(given->caches, cache_count)) {
    MOE_ASSIGN_OR_RETURN(caches.emplace_back(), FromDlpack("caches", &cache, device));
  }
  step.caches = {caches.data(), caches.size()};
  return step;
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_stepper_create(const moe_model* model, const moe_stepper_options* options,
                                      moe_stepper** stepper) {
  const auto convert = [&]() -> StatusOr<ContextOptions> {
    MOE_REQUIRE_POINTER(model);
    MOE_ASSIGN_OR_RETURN(const auto given, OrDefaults("moe_stepper_options", options));
    MOE_RETURN_IF_ERROR(CheckFlags(given.flags, MOE_COUNT_LOAD));
    MOE_REQUIRE(given.max_tokens >= 0 && given.max_tokens <= kMaxTokens && given.max_logits >= 0 &&
                    given.max_logits <= kMaxTokens,
                "max_tokens is ", given.max_tokens, " and max_logits ", given.max_logits,
                ", expected 0 to ", kMaxTokens);
    return ContextOptions{.max_sequences = given.max_sequences,
                          .chunk_tokens = given.max_tokens,
                          .chunk_logits = given.max_logits,
                          .count_load = given.flags == MOE_COUNT_LOAD};
  };
  const auto create = [&](const ContextOptions& limits) -> StatusOr<moe_stepper*> {
    MOE_ASSIGN_OR_RETURN(auto created, Stepper::Create(model->model, limits));
    return new moe_stepper{std::move(created)};
  };
  return ProduceTogether(stepper, RanksOf(model), convert, create);
}

MOE_API void moe_stepper_free(moe_stepper* stepper) { delete stepper; }

MOE_API moe_error* moe_stepper_get_info(const moe_stepper* stepper, moe_stepper_info* info) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(stepper);
    const Stepper& self = *stepper->stepper;
    return FillStruct("moe_stepper_info", info,
                      {.device = ToDlpack(self.target().device->info()),
                       .workspace_bytes = static_cast<size_t>(self.workspace_bytes()),
                       .cache_count = self.program().values.caches.size(),
                       .page_tokens = kPageTokens});
  });
}

MOE_API moe_error* moe_stepper_get_page_layout(const moe_stepper* stepper, size_t cache,
                                               moe_page_layout* layout) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(stepper);
    const ServingProgram& program = stepper->stepper->program();
    MOE_REQUIRE(cache < program.values.caches.size(), "cache is ", cache, ", but the model has ",
                program.values.caches.size());
    const TensorType& type = program.graph.values[program.values.caches[cache]].type;
    return FillStruct("moe_page_layout", layout,
                      {.dtype = ToDlpack(type.dtype),
                       .rank = type.dims.rank() - 1,
                       .shape = type.dims.begin() + 1,
                       .bytes = static_cast<size_t>(type.Bytes())});
  });
}

MOE_API moe_error* moe_stepper_run(const moe_stepper* stepper, const moe_step* step) {
  moe_error* error = Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(stepper);
    const Stepper& self = *stepper->stepper;
    Caches caches;
    MOE_ASSIGN_OR_RETURN(const RaggedStep tensors, ToRaggedStep(self, step, caches));
    const auto run = [&](Stream& stream) { return self.Run(tensors, stream); };
    // A std::function holds a reference without allocating.
    return self.target().device->WithNativeStream(step->stream, std::cref(run));
  });
  return AbortOn(error, stepper != nullptr ? stepper->stepper->target().ranks.get() : nullptr);
}

MOE_API moe_error* moe_stepper_wait(const moe_stepper* stepper, void* stream) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(stepper);
    const Stepper& self = *stepper->stepper;
    return self.target().device->WithNativeStream(
        stream, [&](Stream& native) { return self.Await(native); });
  });
}

}  // extern "C"
}  // namespace moe::api

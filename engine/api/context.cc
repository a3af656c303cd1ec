#include "engine/context.h"

#include <limits>

#include "engine/api/boundary.h"
#include "engine/api/handles.h"
#include "ops/defs/paging.h"

namespace moe::api {
namespace {

static_assert(kTokenNone == MOE_TOKEN_NONE && kTokenNotFinite == MOE_TOKEN_NOT_FINITE);

StatusOr<ContextOptions> ToContextOptions(const moe_context_options* options) {
  MOE_ASSIGN_OR_RETURN(const auto given, OrDefaults("moe_context_options", options));
  MOE_RETURN_IF_ERROR(
      CheckFlags(given.flags, MOE_RECORD_ROUTING | MOE_REPLAY_ROUTING | MOE_COUNT_LOAD));
  return ContextOptions{.max_sequences = given.max_sequences,
                        .max_length = given.max_length,
                        .cache_tokens = given.cache_tokens,
                        .chunk_tokens = given.chunk_tokens,
                        .chunk_logits = given.chunk_logits,
                        .record_routing = (given.flags & MOE_RECORD_ROUTING) != 0,
                        .replay_routing = (given.flags & MOE_REPLAY_ROUTING) != 0,
                        .count_load = (given.flags & MOE_COUNT_LOAD) != 0};
}

StatusOr<Extension> ToExtension(const moe_extension& theirs) {
  constexpr std::array kLogits = {Logits::kLast, Logits::kAll, Logits::kNone};  // By moe_logits.
  MOE_ASSIGN_OR_RETURN(const auto given, ReadStruct("moe_extension", &theirs));
  const auto& [size, tokens, token_count, seed, sequence, logits, temperature, top_p, top_k] =
      given;
  MOE_REQUIRE_ARRAY(tokens, token_count);
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  MOE_REQUIRE(token_count <= kLargest, "token_count is ", token_count, ", past any context");
  MOE_REQUIRE(logits >= 0 && logits < std::ssize(kLogits), "logits is ", logits,
              ", expected a moe_logits");
  MOE_REQUIRE(top_k >= 0, "top_k is ", top_k, ", expected 0 (all) or more");
  return Extension{.sequence = sequence,
                   .tokens = {tokens, token_count},
                   .logits = kLogits[logits],
                   .sampling = {.temperature = temperature,
                                .top_p = top_p == 0 ? 1 : top_p,
                                .top_k = static_cast<int32_t>(std::min(top_k, kLargest)),
                                .seed = seed}};
}

// The caller's array is laid out by its own struct_size, which may differ from ours.
Status ToExtensions(const moe_extension* given, std::span<Extension> extensions) {
  const auto* next = reinterpret_cast<const std::byte*>(given);
  for (Extension& extension : extensions) {
    const auto& one = *reinterpret_cast<const moe_extension*>(next);
    MOE_REQUIRE(one.struct_size == given->struct_size,
                "the extensions differ in struct_size: ", given->struct_size, " and ",
                one.struct_size);
    MOE_ASSIGN_OR_RETURN(extension, ToExtension(one));
    next += one.struct_size;
  }
  return OkStatus();
}

StatusOr<StepBuffers> ToBuffers(const moe_step_buffers* given) {
  MOE_ASSIGN_OR_RETURN(const moe_step_buffers buffers, OrDefaults("moe_step_buffers", given));
  MOE_REQUIRE_ARRAY(buffers.next_tokens, buffers.next_token_count);
  MOE_REQUIRE_ARRAY(buffers.logits, buffers.logit_count);
  MOE_REQUIRE_ARRAY(buffers.recorded_routing, buffers.recorded_routing_count);
  MOE_REQUIRE_ARRAY(buffers.replayed_routing, buffers.replayed_routing_count);
  return StepBuffers{{buffers.next_tokens, buffers.next_token_count},
                     {buffers.logits, buffers.logit_count},
                     {buffers.recorded_routing, buffers.recorded_routing_count},
                     {buffers.replayed_routing, buffers.replayed_routing_count},
                     buffers.tokens_of_all_ranks};
}

// Converts a step's arguments, the extensions into the context's own array.
StatusOr<StepBuffers> ToStep(moe_context& context, const moe_extension* extensions,
                             size_t extension_count, const moe_step_buffers* buffers) {
  MOE_REQUIRE_ARRAY(extensions, extension_count);
  MOE_REQUIRE(extension_count <= context.extensions.size(), "the step has ", extension_count,
              " extensions, but max_sequences is ", context.extensions.size());
  MOE_RETURN_IF_ERROR(
      ToExtensions(extensions, std::span(context.extensions).first(extension_count)));
  return ToBuffers(buffers);
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_context_create(const moe_model* model, const moe_context_options* options,
                                      moe_context** context) {
  const auto convert = [&]() -> StatusOr<ContextOptions> {
    MOE_REQUIRE_POINTER(model);
    return ToContextOptions(options);
  };
  const auto create = [&](const ContextOptions& limits) -> StatusOr<moe_context*> {
    MOE_ASSIGN_OR_RETURN(auto created, Context::Create(model->model, limits));
    std::vector<Extension> extensions(created->program().options.max_sequences);
    return new moe_context{model->model, nullptr, std::move(created), std::move(extensions)};
  };
  return ProduceTogether(context, RanksOf(model), convert, create);
}

MOE_API moe_error* moe_context_step(moe_context* context, const moe_extension* extensions,
                                    size_t extension_count, const moe_step_buffers* buffers) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(context);
    const StatusOr<StepBuffers> spans = ToStep(*context, extensions, extension_count, buffers);
    if (!spans.ok()) return context->context->Refuse(spans.status());
    return context->context->Step(std::span(context->extensions).first(extension_count), *spans);
  });
}

MOE_API moe_error* moe_context_length(const moe_context* context, int32_t sequence,
                                      int64_t* length) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(context);
    MOE_REQUIRE_POINTER(length);
    MOE_ASSIGN_OR_RETURN(*length, context->context->Length(sequence));
    return OkStatus();
  });
}

MOE_API moe_error* moe_context_truncate(moe_context* context, int32_t sequence, int64_t length) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(context);
    return context->context->Truncate(sequence, length);
  });
}

MOE_API moe_error* moe_context_share(moe_context* context, int32_t sequence, int32_t source,
                                     int64_t length) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(context);
    return context->context->Share(sequence, source, length);
  });
}

MOE_API moe_error* moe_context_get_stats(moe_context* context, moe_context_stats* stats) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(context);
    MOE_ASSIGN_OR_RETURN(const int64_t non_finite_rows, context->context->NonFiniteRows());
    return FillStruct("moe_context_stats", stats,
                      {.device_bytes = context->context->device_bytes(),
                       .free_tokens = context->context->free_tokens(),
                       .non_finite_rows = non_finite_rows,
                       .page_tokens = kPageTokens});
  });
}

MOE_API moe_error* moe_context_get_load(moe_context* context, int64_t* load, size_t count) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(context);
    MOE_REQUIRE_ARRAY(load, count);
    MOE_REQUIRE(context->context->program().options.count_load,
                "the context was made without MOE_COUNT_LOAD");
    MOE_ASSIGN_OR_RETURN(const std::vector<int64_t> counted, context->context->ExpertLoad());
    MOE_REQUIRE(count == counted.size(), "count is ", count, ", expected moe_layers * experts (",
                counted.size(), ")");
    std::ranges::copy(counted, load);
    return OkStatus();
  });
}

MOE_API void moe_context_free(moe_context* context) { delete context; }

}  // extern "C"
}  // namespace moe::api

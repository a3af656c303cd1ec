#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/c_api.h"
#include "engine/cpp/handle.h"
#include "engine/cpp/model.h"

namespace moe::inline v1 {

// The maxima of a context. 0 takes the default.
struct ContextOptions {
  int64_t max_sequences = 0;  // Default 1.
  int64_t max_length = 0;     // Of one sequence. Default: the model's context length.
  int64_t cache_tokens = 0;   // Of all together. Default: every sequence at its longest.
  int64_t chunk_tokens = 0;   // A longer step is taken in chunks. Default 512 (CPU) or 8192 (GPU).
  int64_t chunk_logits = 0;   // Rows of logits in a chunk. Default, and at least, max_sequences.
  RoutingOptions routing = {};
  bool count_load = false;  // See Context::ReadLoad.
};

// The choice of a token depends only on these, the logits and the position.
struct Sampling {
  float temperature = 0;  // 0 is greedy.
  float top_p = 1;
  int64_t top_k = 0;  // 0 keeps all.
  uint64_t seed = 0;
};

enum class Logits { kLast = MOE_LOGITS_LAST, kAll = MOE_LOGITS_ALL, kNone = MOE_LOGITS_NONE };

// Tokens to append to one sequence.
struct Extension {
  int32_t sequence = 0;
  std::span<const int32_t> tokens = {};
  Logits logits = Logits::kLast;
  Sampling sampling = {};
};

// Host memory of a step. Rows follow the extensions' order. An empty span is not wanted.
struct StepBuffers {
  std::span<int32_t> next_tokens = {};  // One an extension: an id, or a MOE_TOKEN_ constant.
  std::span<float> logits = {};         // [rows asked for, vocabulary]
  // Each [tokens, moe_layers, top_k], for a context made to record or to replay.
  std::span<int32_t> recorded_routing = {};
  std::span<const int32_t> replayed_routing = {};
  int64_t* tokens_of_all_ranks = nullptr;  // Gets how many the step took: 0 when all were idle.
};

using ContextStats = moe_context_stats;

// Sequences of a language model in a paged KV cache. One thread uses it at a time.
class Context {
 public:
  // Takes all the memory that the context will ever need.
  static Result<Context> Create(const Model& model, const ContextOptions& options = {}) {
    const uint64_t flags = options.routing.flags() | (options.count_load ? MOE_COUNT_LOAD : 0);
    const moe_context_options limits = {sizeof limits,
                                        options.max_sequences,
                                        options.max_length,
                                        options.cache_tokens,
                                        options.chunk_tokens,
                                        options.chunk_logits,
                                        flags};
    auto context =
        internal::Receive<Context, moe_context*>(moe_context_create, model.get(), &limits);
    if (context) context->extensions_.reserve(std::max<size_t>(options.max_sequences, 1));
    return context;
  }
  explicit Context(moe_context* handle) : handle_(handle) {}

  // Extends different sequences, by prompts and single tokens alike, and waits for the results.
  // It allocates nothing, and a step that is refused changes nothing. On several ranks, one with
  // nothing to extend gives no extensions.
  Result<void> Step(std::span<const Extension> extensions, const StepBuffers& buffers = {}) {
    extensions_.clear();
    for (const auto& [sequence, tokens, logits, sampling] : extensions) {
      extensions_.push_back({sizeof(moe_extension), tokens.data(), tokens.size(), sampling.seed,
                             sequence, static_cast<int32_t>(logits), sampling.temperature,
                             sampling.top_p, sampling.top_k});
    }
    const auto& [next_tokens, logits, recorded, replayed, all_tokens] = buffers;
    const moe_step_buffers memory = {
        sizeof memory,   next_tokens.data(), next_tokens.size(), logits.data(),   logits.size(),
        recorded.data(), recorded.size(),    replayed.data(),    replayed.size(), all_tokens};
    return internal::Check(
        moe_context_step(get(), extensions_.data(), extensions_.size(), &memory));
  }

  // A step of one extension, which returns its next token or a MOE_TOKEN_ constant.
  Result<int32_t> Next(const Extension& extension) {
    int32_t next = MOE_TOKEN_NONE;
    const Result<void> step = Step({&extension, 1}, {.next_tokens = {&next, 1}});
    if (!step) return step.error();
    return next;
  }

  Result<int64_t> Length(int32_t sequence) const {
    return internal::Receive<int64_t>(moe_context_length, handle_.get(), sequence);
  }

  // Forgets a sequence's tokens from `length` on, and frees their pages.
  Result<void> Truncate(int32_t sequence, int64_t length) {
    return internal::Check(moe_context_truncate(get(), sequence, length));
  }

  // Makes `sequence` begin with the first `length` tokens of `source`, whose pages it shares.
  Result<void> Share(int32_t sequence, int32_t source, int64_t length) {
    return internal::Check(moe_context_share(get(), sequence, source, length));
  }

  Result<ContextStats> Stats() {
    auto stats = internal::Sized<moe_context_stats>();
    if (moe_error* error = moe_context_get_stats(get(), &stats)) return internal::Take(error);
    return stats;
  }

  // [moe_layers, experts]: how often this rank's tokens have chosen each expert. Needs count_load.
  Result<void> ReadLoad(std::span<int64_t> load) {
    return internal::Check(moe_context_get_load(get(), load.data(), load.size()));
  }

  moe_context* get() { return handle_.get(); }

 private:
  internal::Handle<moe_context, moe_context_free> handle_;
  std::vector<moe_extension> extensions_;
};

}  // namespace moe::inline v1

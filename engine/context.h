#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/model.h"
#include "engine/page_book.h"
#include "engine/serving_program.h"
#include "engine/step_runner.h"

namespace moe {

struct Sampling {
  float temperature = 0;  // 0 is greedy.
  float top_p = 1;
  int32_t top_k = 0;  // 0 keeps all.
  uint64_t seed = 0;
};

enum class Logits { kLast, kAll, kNone };

// Tokens to append to one sequence.
struct Extension {
  int sequence = 0;
  std::span<const int32_t> tokens;
  Logits logits = Logits::kLast;
  Sampling sampling;
};

// In place of a next token.
inline constexpr int32_t kTokenNone = -1;       // The extension has Logits::kNone.
inline constexpr int32_t kTokenNotFinite = -2;  // See MOE_TOKEN_NOT_FINITE.

// Host memory of a step. Rows follow the extensions' order. An empty span is not wanted.
struct StepBuffers {
  std::span<int32_t> next_tokens;  // [extensions]
  std::span<float> logits;         // [wanted rows, vocabulary]
  // Each [tokens, moe_layers, top_k], for a context made to record or to replay.
  std::span<int32_t> recorded_routing;
  std::span<const int32_t> replayed_routing;
  int64_t* tokens_of_all_ranks = nullptr;  // Gets the number that the step took, over all ranks.
};

// Sequences in a paged KV cache, and the means to extend them. One thread uses it at a time.
class Context {
 public:
  static StatusOr<std::unique_ptr<Context>> Create(std::shared_ptr<const Model> model,
                                                   const ContextOptions& options);

  // Extends different sequences, by any number of tokens each, in as many chunks as it takes, and
  // waits for the results. A refused step changes nothing. After a failure of the device the
  // context gives that error for good.
  //
  // On several ranks it is collective: each extends its own sequences, and one with nothing to do
  // gives no extensions. The ranks of a tensor team give the same. A step that one rank refuses is
  // refused by all.
  Status Step(std::span<const Extension> extensions, const StepBuffers& buffers);
  // In place of a Step that the caller has found wrong: all ranks refuse it, with `cause`.
  Status Refuse(const Status& cause);

  StatusOr<int64_t> Length(int sequence) const;
  // Forgets the tokens from `length` on, and frees their pages.
  Status Truncate(int sequence, int64_t length);

  // Makes `sequence` begin with the first `length` tokens of `source`, whose pages it shares.
  Status Share(int sequence, int source, int64_t length);

  const ServingProgram& program() const { return program_; }
  int64_t device_bytes() const { return runner_->device_bytes(); }
  int64_t free_tokens() const;
  // The rows, summed over layers and steps, on which a router met a NaN or an infinity.
  StatusOr<int64_t> NonFiniteRows();
  // [moe_layers, experts]: how often this rank's tokens chose each expert, if the context counts.
  StatusOr<std::vector<int64_t>> ExpertLoad();

  // Steps report to `observer`, and are not replayed from a capture, until it is set to null.
  void Observe(Observer* observer) { runner_->Observe(observer); }

 private:
  // The share of one extension in one run of a plan.
  struct Part {
    int extension;
    int64_t first;  // Within its tokens.
    int64_t rows;
    int64_t outputs;  // Its last so many rows give logits.
  };
  // How far a step has come, in its extensions and in its buffers.
  struct Cursor {
    int extension = 0;
    int64_t first = 0;
    int64_t tokens = 0;
    int64_t outputs = 0;
  };
  // What a rank brings to the next run of a plan, and after Vote what all ranks do together.
  struct Round {
    int64_t rows = 0;  // Together: the most.
    int64_t all_rows = 0;
    int64_t outputs = 0;  // Together: the most.
    uint64_t digest = 0;  // Of the step, in a tensor team.
    int32_t prompts = 0;  // Not every sequence has one row.
    int16_t more = 0;     // Another run must follow.
    int16_t refused = 0;
  };

  Context(std::shared_ptr<const Model> model, ServingProgram program);

  Round TakeParts(std::span<const Extension> extensions, Cursor& cursor);
  uint64_t DigestOf(std::span<const Extension> extensions, const StepBuffers& buffers) const;
  StatusOr<Round> Vote(const Round& mine);
  Status RunParts(std::span<const Extension> extensions, const StepBuffers& buffers,
                  const Round& round, Cursor& done);
  Sizes StageParts(std::span<const Extension> extensions, const StepRunner::Bucket& bucket);

  std::shared_ptr<const Model> model_;
  ServingProgram program_;
  std::unique_ptr<PageBook> book_;
  std::vector<Part> parts_;
  std::vector<Round> votes_;
  Buffer fetched_;  // The routing of a run, layer by layer.
  std::unique_ptr<StepRunner> runner_;
  Status failure_;
};

}  // namespace moe

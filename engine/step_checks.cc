#include "engine/step_checks.h"

#include <array>
#include <bitset>
#include <cmath>

#include "ops/defs/paging.h"

namespace moe {
namespace {

Status CheckExtension(const ServingProgram& program, const PageBook& book,
                      const Extension& extension) {
  const int64_t vocabulary = program.info.vocabulary;
  MOE_REQUIRE(!extension.tokens.empty(), "sequence ", extension.sequence, " is given no tokens");
  const int64_t length = book.length(extension.sequence) + std::ssize(extension.tokens);
  MOE_REQUIRE(length <= program.options.max_length, "a sequence of ", length,
              " tokens is past the context length of ", program.options.max_length);
  for (size_t i = 0; i < extension.tokens.size(); ++i) {
    const int32_t id = extension.tokens[i];
    MOE_REQUIRE(id >= 0 && id < vocabulary, "token id ", id, " (sequence ", extension.sequence,
                ", index ", i, ") is out of range: the vocabulary has ids 0 to ", vocabulary - 1);
  }
  const Sampling& sampling = extension.sampling;
  MOE_REQUIRE(std::isfinite(sampling.temperature) && sampling.temperature >= 0, "temperature is ",
              sampling.temperature, ", expected 0 or more");
  MOE_REQUIRE(sampling.top_p > 0 && sampling.top_p <= 1, "top_p is ", sampling.top_p,
              ", expected more than 0 and at most 1");
  MOE_REQUIRE(sampling.top_k >= 0, "top_k is ", sampling.top_k, ", expected 0 (all) or more");
  return OkStatus();
}

Status CheckRouting(const ServingProgram& program, int64_t tokens, const StepBuffers& buffers) {
  const int64_t count = tokens * program.info.moe_layers * program.info.top_k;
  if (!buffers.recorded_routing.empty()) {
    MOE_REQUIRE(program.options.record_routing, "the context was not made to record routing");
    MOE_REQUIRE(std::ssize(buffers.recorded_routing) >= count, "the buffer for routing holds ",
                buffers.recorded_routing.size(), " ids, expected ", count);
  }
  if (!program.options.replay_routing) {
    MOE_REQUIRE(buffers.replayed_routing.empty(), "the context was not made to replay routing");
    return OkStatus();
  }
  MOE_REQUIRE(std::ssize(buffers.replayed_routing) == count, "the routing to replay has ",
              buffers.replayed_routing.size(), " ids, expected ", count, " (", tokens, " tokens, ",
              program.info.moe_layers, " layers, top ", program.info.top_k, ")");
  for (const int32_t id : buffers.replayed_routing) {
    MOE_REQUIRE(id >= 0 && id < program.info.experts, "the routing to replay names expert ", id,
                ", expected 0 to ", program.info.experts - 1);
  }
  return OkStatus();
}

}  // namespace

Status CheckSequence(const ServingProgram& program, int sequence) {
  MOE_REQUIRE(sequence >= 0 && sequence < program.options.max_sequences, "there is no sequence ",
              sequence, ": the context has 0 to ", program.options.max_sequences - 1);
  return OkStatus();
}

Status CheckStep(const ServingProgram& program, const PageBook& book,
                 std::span<const Extension> extensions, const StepBuffers& buffers) {
  std::bitset<kMaxSequences> seen;
  std::array<int, kMaxSequences> growing;  // On the stack, since a step allocates nothing.
  int64_t tokens = 0;
  int64_t outputs = 0;
  int64_t pages = 0;
  for (size_t index = 0; const Extension& extension : extensions) {
    MOE_RETURN_IF_ERROR(CheckSequence(program, extension.sequence));
    MOE_REQUIRE(!seen[extension.sequence], "sequence ", extension.sequence,
                " appears twice in the step");
    seen[extension.sequence] = true;
    growing[index++] = extension.sequence;
    MOE_RETURN_IF_ERROR(CheckExtension(program, book, extension));
    const int64_t count = std::ssize(extension.tokens);
    tokens += count;
    if (extension.logits != Logits::kNone) outputs += extension.logits == Logits::kAll ? count : 1;
    pages += book.PagesWanted(extension.sequence, count);
  }
  pages += book.CopiesWanted(std::span(growing).first(extensions.size()));
  if (pages > book.free_pages()) {
    return OutOfMemory("the KV cache is full: the step needs ", pages, " more pages of ",
                       kPageTokens, " tokens and ", book.free_pages(), " are free");
  }
  MOE_REQUIRE(buffers.next_tokens.empty() || buffers.next_tokens.size() >= extensions.size(),
              "the buffer for next tokens holds ", buffers.next_tokens.size(), ", expected ",
              extensions.size());
  const int64_t logits = outputs * program.info.vocabulary;
  MOE_REQUIRE(buffers.logits.empty() || std::ssize(buffers.logits) >= logits,
              "the buffer for logits holds ", buffers.logits.size(), ", expected ", logits);
  return CheckRouting(program, tokens, buffers);
}

}  // namespace moe

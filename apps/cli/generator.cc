#include "cli/generator.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/models.h"
#include "cli/progress_bar.h"
#include "cli/stopwatch.h"

namespace moe::cli {
namespace {

// A prompt goes in a chunk at a time, so that it can show progress and be interrupted.
constexpr int64_t kCpuChunk = 512;
constexpr int64_t kGpuChunk = 8192;

std::optional<Finish> FinishOf(const Request& request, const Tokens& ids, int64_t context_length) {
  if (std::ranges::count(request.stop_tokens, ids.back()) > 0) return Finish::kStop;
  if (std::ssize(ids) == request.max_tokens) return Finish::kLength;
  if (std::ssize(request.prompt) + std::ssize(ids) == context_length) return Finish::kContext;
  if (Interrupted()) return Finish::kInterrupted;
  return std::nullopt;
}

}  // namespace

std::string_view NameOf(Finish finish) {
  constexpr std::array kNames = {"stop", "length", "context", "interrupted"};
  return kNames[static_cast<int>(finish)];
}

Tokens EncodeNamed(const Tokenizer& tokenizer, std::string_view source, std::string_view text) {
  const Result<Tokens> ids = tokenizer.Encode(text);
  if (!ids) throw Failure(source, ": ", ids.error().message());
  return *ids;
}

void CheckEffort(const Tokenizer& tokenizer, const TextOptions& options) {
  if (!options.reasoning_effort) return;
  const Result<Tokens> ids = tokenizer.EncodeChat({{"user", "a"}}, options.reasoning_effort);
  if (!ids) throw Failure("--reasoning-effort: ", ids.error().message());
}

void NoteIdleSettings(const TextOptions& options, const Checkpoint& checkpoint) {
  const Result<std::string> ignored = experimental::IgnoredSettings(checkpoint);
  if (ignored && !ignored->empty()) {
    Complain("note: these settings of generation_config.json are ignored: ", *ignored);
  }
  if (options.sampling.temperature > 0 || options.sampler_options.empty()) return;
  std::string names;
  for (const std::string& name : options.sampler_options)
    names += Cat(names.empty() ? "" : ", ", name);
  Complain("note: ", names, options.sampler_options.size() > 1 ? " have" : " has",
           " no effect without a --temperature above 0");
}

std::string Answer::Speed() const {
  const auto rate = [](double value) { return Cat(" at ", Fixed(value, 1), " tokens/s"); };
  return Cat("read ", Count(prefill_tokens, "token"), rate(prefill_rate()), ", wrote ",
             std::ssize(ids), ids.size() > 1 ? rate(decode_rate()) : "");
}

Generator::Generator(const Rank& rank, const Model& model, int64_t context_length, bool count_load)
    : rank_(rank),
      context_length_(context_length),
      chunk_tokens_(model.device_kind() == "cpu" ? kCpuChunk : kGpuChunk),
      context_(Context::Create(model, {.max_length = context_length,
                                       .chunk_tokens = chunk_tokens_,
                                       .count_load = count_load})
                   .value()) {}

Answer Generator::Generate(const Tokenizer& tokenizer, const Request& request,
                           const std::function<void(std::string_view)>& stream) {
  Answer answer;
  if (const int32_t first = Prefill(request, answer); first >= 0) {
    Decode(tokenizer, request, first, stream, answer);
  }
  if (rank_.size() > 1) Pause([] {}, /*more=*/false);
  return answer;
}

void Generator::Serve() {
  std::optional<InterruptScope> interruptible;
  if (rank_.owns_process()) interruptible.emplace();
  do {
    for (int64_t tokens = 1; tokens > 0;) {
      if (interruptible && Interrupted()) throw Failure("interrupted");
      const Extension extension = Announce({});
      context_
          .Step({&extension, extension.tokens.empty() ? 0U : 1U}, {.tokens_of_all_ranks = &tokens})
          .value();
    }
  } while (rank_.Decide({}) != 0);
}

Extension Generator::Announce(const Extension& extension) {
  if (rank_.team_size() == 1) return extension;
  struct Order {
    int64_t past;
    size_t count;
    int32_t first_token;  // So that decoding takes one collective.
    Logits logits;
    Sampling sampling;
  };
  const Group& group = *rank_.target().group;
  const std::span<const int32_t> tokens = extension.tokens;
  const Order mine = {std::ssize(cached_), tokens.size(), tokens.empty() ? 0 : tokens[0],
                      extension.logits, extension.sampling};
  const Order order = group.AllGather<Order>("waiting for tokens", {&mine, 1}).value().front();
  announced_.assign(order.count, order.first_token);
  if (order.count > 1) {
    std::ranges::copy(tokens, announced_.begin());
    announced_ = group.AllGather<int32_t>("sharing a prompt", announced_).value();
  }
  if (order.count == 0 || rank_.team() > 0) return {};
  context_.Truncate(0, order.past).value();
  return {0, std::span(announced_).first(order.count), order.logits, order.sampling};
}

void Generator::Pause(const std::function<void()>& work, bool more) {
  Announce({});
  context_.Step({}).value();  // A step in which all are idle ends the inner loop of Serve.
  rank_.Decide([&] {
    work();
    return more ? 1 : 0;
  });
}

void Generator::Decode(const Tokenizer& tokenizer, const Request& request, int32_t next,
                       const std::function<void(std::string_view)>& stream, Answer& answer) {
  Detokenizer detokenizer = request.is_chat
                                ? Detokenizer::ForReply(tokenizer).value()
                                : Detokenizer::Create(tokenizer, request.continues_text).value();
  bool reasoning_is_open = false;
  const auto reason = [&](std::string_view piece, bool closes) {
    answer.reasoning += piece;
    if (!request.stream_reasoning) return;
    if (!piece.empty()) request.stream_reasoning(piece);
    reasoning_is_open |= !piece.empty();
    if (closes && std::exchange(reasoning_is_open, false)) request.stream_reasoning("\n\n");
  };
  const auto emit = [&](std::string_view piece) {
    reason(detokenizer.Reasoning().value(), !piece.empty());
    answer.text += piece;
    if (piece.empty()) return;
    if (rank_.size() == 1 || OutputHasRoom()) {
      stream(piece);
    } else {
      Pause([&] { stream(piece); }, /*more=*/true);
    }
  };

  const Stopwatch stopwatch;
  while (true) {
    answer.ids.push_back(next);
    const std::optional<Finish> finish = FinishOf(request, answer.ids, context_length_);
    if (finish != Finish::kStop) emit(detokenizer.Push(next).value());
    if (finish) {
      answer.finish = *finish;
      break;
    }
    next = Extend({&answer.ids.back(), 1}, Logits::kLast, request.sampling);
  }
  answer.decode_seconds = stopwatch.seconds();
  emit(detokenizer.Finish().value());
  reason("", /*closes=*/true);
}

int32_t Generator::Prefill(const Request& request, Answer& answer) {
  // The prompt's last token is run even if it is cached, for its logits.
  const std::span<const int32_t> prompt = request.prompt;
  cached_.erase(std::ranges::mismatch(cached_, prompt.first(prompt.size() - 1)).in1, cached_.end());
  context_.Truncate(0, std::ssize(cached_)).value();

  const std::span<const int32_t> fresh = prompt.subspan(cached_.size());
  const int64_t total = std::ssize(fresh);
  ProgressBar bar("reading the prompt", ProgressBar::Unit::kTokens);
  const Stopwatch stopwatch;
  int64_t& done = answer.prefill_tokens;
  int32_t next = -1;
  while (done < total && bar.Update(done, total)) {
    const int64_t count = std::min(chunk_tokens_, total - done);
    const Logits logits = done + count == total ? Logits::kLast : Logits::kNone;
    next = Extend(fresh.subspan(done, count), logits, request.sampling);
    done += count;
  }
  answer.prefill_seconds = stopwatch.seconds();
  return next;
}

int32_t Generator::Extend(std::span<const int32_t> tokens, Logits logits,
                          const Sampling& sampling) {
  const int32_t next = context_.Next(Announce({0, tokens, logits, sampling})).value();
  if (next == MOE_TOKEN_NOT_FINITE) throw Failure("the logits are not finite; ", kVerifyAdvice);
  cached_.insert(cached_.end(), tokens.begin(), tokens.end());
  return next;
}

}  // namespace moe::cli

// The text is cut into windows, each read from an empty context. A window's last token predicts the
// next window's first, so every token but the text's first is scored once.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <span>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/data/foreign_formats.h"
#include "cli/data/line_ends.h"
#include "cli/json.h"
#include "cli/models.h"
#include "cli/progress_bar.h"
#include "cli/rank.h"
#include "cli/stopwatch.h"
#include "ranks/environment.h"

namespace moe::cli {
namespace {

constexpr int64_t kUsualWindow = 2048;
// Bounds the logits that are held at once.
constexpr int64_t kScoredRows = 512;
// Losses are added as whole numbers, so their sum does not depend on which rank had which.
constexpr double kUnitsPerNat = 1 << 24;
// No sound model comes near this, and it keeps that sum far from overflow.
constexpr double kMostNats = 1e4;

double NatsOf(std::span<const float> logits, int32_t target) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return std::log(sum) + largest - logits[target];
}

// One team's windows: those whose number is the team's, modulo the teams.
class Scorer {
 public:
  Scorer(const Model& model, int64_t vocabulary, int64_t length)
      : vocabulary_(vocabulary),
        length_(length),
        rows_(std::min(length, kScoredRows)),
        logits_(rows_ * vocabulary),
        context_(Context::Create(model, {.max_length = length, .chunk_logits = rows_}).value()) {}

  // Collective. The loss of all ranks' windows.
  double Nats(std::span<const int32_t> ids, const Rank& rank) {
    const int64_t scored = std::ssize(ids) - 1;
    ProgressBar bar("scoring", ProgressBar::Unit::kTokens);
    int64_t first = rank.team() * length_;
    for (int64_t done = 0; done < scored;) {
      const int64_t count =
          std::clamp<int64_t>(std::min(scored - first, length_ - first % length_), 0, rows_);
      done += Step(count > 0 ? ids.subspan(first, count + 1) : ids.first(0), first);
      first += count;
      if (count > 0 && first % length_ == 0) first += (rank.teams() - 1) * length_;
      if (rank.leads()) bar.Update(done, scored);
    }
    const int64_t units = rank.Sum("the loss", std::array{units_})[0] / rank.team_size();
    return static_cast<double>(units) / kUnitsPerNat;
  }

 private:
  // Scores all of `ids` but the first, which is token number `first`; or with none, serves the
  // other ranks. Returns how many all ranks have scored.
  int64_t Step(std::span<const int32_t> ids, int64_t first) {
    const size_t count = ids.empty() ? 0 : ids.size() - 1;
    if (first % length_ == 0) context_.Truncate(0, 0).value();
    const Extension extension{.tokens = ids.first(count), .logits = Logits::kAll};
    const auto logits = std::span(logits_).first(count * vocabulary_);
    int64_t all = 0;
    context_
        .Step({&extension, count > 0 ? 1U : 0U}, {.logits = logits, .tokens_of_all_ranks = &all})
        .value();
    for (size_t row = 0; row < count; ++row) {
      const double nats = NatsOf(logits.subspan(row * vocabulary_, vocabulary_), ids[row + 1]);
      if (!(nats < kMostNats)) {
        throw Failure("the loss of token ", first + row + 1, " is ", nats, "; ", kVerifyAdvice);
      }
      units_ += std::llround(nats * kUnitsPerNat);
    }
    return all;
  }

  int64_t vocabulary_;
  int64_t length_;
  int64_t rows_;
  std::vector<float> logits_;
  Context context_;
  int64_t units_ = 0;
};

Tokens TokensToScore(const PerplexityOptions& options, const Checkpoint& checkpoint) {
  std::string text = WithUnixLineEnds(ReadAll(options.text));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  RefuseForeignFormat(options.text, text);
  Result<Tokens> encoded =
      Tokenizer::Create(checkpoint).value().Encode(text, {.add_special = true});
  if (!encoded.ok()) throw Failure(options.text, ": ", encoded.error().message());
  Tokens ids = std::move(encoded).value();
  if (ids.size() < 2) {
    throw Failure(options.text, ": has ", Count(std::ssize(ids), "token"), ", expected at least 2");
  }
  if (options.max_tokens > 0) ids.resize(std::min<size_t>(ids.size(), options.max_tokens + 1));
  // A step checks the ids that it reads, but a target is used before any step has read it.
  const int64_t vocabulary = checkpoint.info().vocabulary;
  if (const int32_t largest = std::ranges::max(ids); largest >= vocabulary) {
    throw Failure(options.text, ": has the token ", largest, ", but the model's vocabulary is ",
                  vocabulary);
  }
  return ids;
}

void ScoreOnRank(const PerplexityOptions& options, const Rank& rank, const Checkpoint& checkpoint) {
  const CheckpointInfo info = LanguageInfoOf(checkpoint);
  if (options.length > info.context_length) {
    throw Failure("--length is ", options.length, ", but the model's context length is ",
                  info.context_length);
  }
  const Tokens ids = rank.Broadcast([&] { return TokensToScore(options, checkpoint); });
  const int64_t scored = std::ssize(ids) - 1;
  const int64_t length =
      options.length > 0 ? options.length : std::min(kUsualWindow, info.context_length);

  const Model model = rank.Load(checkpoint);
  Scorer scorer(model, info.vocabulary, std::min(length, scored));
  const Stopwatch stopwatch;
  const double loss = scorer.Nats(ids, rank) / static_cast<double>(scored);
  if (!rank.leads()) return;
  if (options.json) {
    PrintJson({{"perplexity", std::exp(loss)},
               {"loss", loss},
               {"tokens", scored},
               {"length", length},
               {"seconds", stopwatch.seconds()}});
    return;
  }
  Print("perplexity ", Fixed(std::exp(loss), 4), " (", Fixed(loss, 5), " nats a token) over ",
        Count(scored, "token"), ", in windows of ", length, "\n");
  Note("scored in ", Fixed(stopwatch.seconds(), 1), " s on ", rank.Place(model.device_name()));
}

// Only rank 0 needs the file.
void CheckText(const std::string& path) {
  if (path == "-" || launch::FindPlace(std::getenv).value_or(launch::Place()).rank > 0) return;
  if (access(path.c_str(), R_OK) == 0) return;
  const char* cause = std::strerror(errno);
  throw Failure("cannot read ", path, ": ", cause);
}

}  // namespace

void Perplexity(const PerplexityOptions& options) {
  const auto open = [&](const std::string& model) {
    CheckText(options.text);  // Before a download.
    return OpenModel(model);
  };
  OnEachRank(options, open, std::bind_front(ScoreOnRank, std::cref(options)));
}

}  // namespace moe::cli

#include <algorithm>
#include <random>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/models.h"
#include "cli/rank.h"
#include "cli/stopwatch.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

constexpr int64_t kWarmUpSteps = 2;
// Prefill is repeated this often, or less once it has taken this long.
constexpr size_t kPrefillRounds = 5;
constexpr double kPrefillSeconds = 2;

// Sequences of random tokens in a context of their own. The same sizes and seed give the same
// tokens.
class Batch {
 public:
  Batch(const Model& model, const ContextOptions& sizes, int64_t vocabulary, int seed)
      : context_(Context::Create(model, sizes).value()),
        tokens_(sizes.max_sequences, Tokens(sizes.max_length)),
        extensions_(sizes.max_sequences),
        next_(sizes.max_sequences) {
    std::mt19937 random(std::mt19937::default_seed + seed);
    for (Tokens& sequence : tokens_) {
      for (int32_t& token : sequence) token = static_cast<int32_t>(random() % vocabulary);
    }
  }

  // Makes each sequence's tokens from `first` on its next `count`. Returns the step's seconds.
  double Step(int64_t first, int64_t count, std::span<int32_t> routing = {}) {
    for (int32_t i = 0; i < std::ssize(tokens_); ++i) {
      context_.Truncate(i, first).value();
      extensions_[i] = {i, std::span(tokens_[i]).subspan(first, count)};
    }
    const Stopwatch stopwatch;
    context_.Step(extensions_, {.next_tokens = next_, .recorded_routing = routing}).value();
    return stopwatch.seconds();
  }

 private:
  Context context_;
  std::vector<Tokens> tokens_;
  std::vector<Extension> extensions_;
  Tokens next_;
};

BenchModelOptions WithDefaults(BenchModelOptions options, bool cpu, int64_t context_length) {
  if (options.prefills.empty()) {
    options.prefills = {{cpu ? 1 : 4, std::min<int64_t>(cpu ? 512 : 4096, context_length)}};
  }
  if (options.batches.empty()) {
    options.batches = cpu ? std::vector<int64_t>{1} : std::vector<int64_t>{1, 16, 64};
  }
  if (options.decode_steps == 0) {
    options.decode_steps = std::clamp<int64_t>(context_length / 2, 1, cpu ? 16 : 64);
  }
  if (options.context == 0) {
    options.context = std::clamp<int64_t>(context_length - options.decode_steps, 1, 512);
  }
  return options;
}

// Rank 0 measures them while the others, which may share its device, keep still.
Json CeilingsOf(const Rank& rank, Target target) {
  target.tensor_parallel = 1;
  Json ceilings;
  rank.Decide([&] {
    ceilings = Json::parse(experimental::MeasureCeilings(target).value());
    return 0;
  });
  return ceilings;
}

Json MemoryOf(const Checkpoint& checkpoint, const Target& target) {
  const Target whole = {target.device, target.dtype, target.kernels, target.threads};
  return Json::parse(experimental::Describe(checkpoint, whole).value())["memory"];
}

// Each team has a batch of its own, and every call is collective. Rates count all teams' tokens.
class ModelBench {
 public:
  ModelBench(const BenchModelOptions& options, const Rank& rank, const Checkpoint& checkpoint)
      : rank_(rank),
        info_(LanguageInfoOf(checkpoint)),
        ceilings_(CeilingsOf(rank, options.target)),
        memory_(rank.leads() ? MemoryOf(checkpoint, options.target) : Json()),
        model_(rank.Load(checkpoint)),
        options_(WithDefaults(options, model_.device_kind() == "cpu", info_.context_length)) {}

  const BenchModelOptions& options() const { return options_; }
  const Json& ceilings() const { return ceilings_; }

  Json Prefill(const Prompts& prompts) const {
    Batch batch = MakeBatch(prompts.count, prompts.length, /*record=*/false);
    double spent = batch.Step(0, prompts.length);  // To warm up.
    std::vector<double> times;
    const auto once_more = [&] {
      return times.empty() || (times.size() < kPrefillRounds && spent < kPrefillSeconds);
    };
    while (rank_.Decide(once_more) != 0) {
      spent += times.emplace_back(batch.Step(0, prompts.length));
    }
    std::ranges::sort(times);
    const double seconds = times[times.size() / 2];
    return {{"batch", prompts.count},
            {"length", prompts.length},
            {"ms", 1e3 * seconds},
            {"tokens_per_second", rank_.teams() * prompts.count * prompts.length / seconds}};
  }

  Json Decode(int64_t sequences) const {
    const double seconds = DecodeSeconds(sequences);
    const double experts = MeanTouchedExperts(sequences);
    if (!rank_.leads()) return {};
    const double mean_length = options_.context + (options_.decode_steps + 1) / 2.0;
    const double all_experts = std::max<int64_t>(info_.moe_layers * info_.experts, 1);
    const double bytes =
        memory_["dense_weight_bytes"].get<double>() / rank_.team_size() +
        memory_["expert_weight_bytes"].get<double>() * experts / all_experts / rank_.size() +
        memory_["cache_bytes_per_token"].get<double>() * sequences * mean_length /
            rank_.team_size();
    const double least_seconds = bytes / ceilings_["bytes_per_second"].get<double>();
    return {{"batch", sequences},
            {"context", options_.context},
            {"ms", 1e3 * seconds},
            {"tokens_per_second", rank_.teams() * sequences / seconds},
            {"bound_tokens_per_second", rank_.teams() * sequences / least_seconds},
            {"bytes_per_step", bytes},
            {"touched_experts", experts / std::max<int64_t>(info_.moe_layers, 1)}};
  }

 private:
  Batch MakeBatch(int64_t sequences, int64_t length, bool record) const {
    return {model_,
            {.max_sequences = sequences,
             .max_length = length,
             .chunk_tokens = options_.chunk_tokens,
             .routing = {.record = record}},
            info_.vocabulary,
            rank_.team()};
  }

  // The mean of a step.
  double DecodeSeconds(int64_t sequences) const {
    const int64_t end = options_.context + options_.decode_steps;
    Batch batch = MakeBatch(sequences, end, /*record=*/false);
    batch.Step(0, options_.context);
    for (int64_t i = 0; i < kWarmUpSteps; ++i) batch.Step(options_.context, 1);
    double seconds = 0;
    for (int64_t at = options_.context; at < end; ++at) seconds += batch.Step(at, 1);
    return seconds / options_.decode_steps;
  }

  // Of a step, over all layers and ranks. Recording takes time, so it repeats the timed steps on
  // its own.
  double MeanTouchedExperts(int64_t sequences) const {
    if (info_.top_k == 0) return 0;
    const int64_t end = options_.context + options_.decode_steps;
    Batch batch = MakeBatch(sequences, end, /*record=*/true);
    batch.Step(0, options_.context);
    std::vector<int32_t> routing(sequences * info_.moe_layers * info_.top_k);
    double total = 0;
    for (int64_t at = options_.context; at < end; ++at) {
      batch.Step(at, 1, routing);
      std::vector<int64_t> touched(info_.moe_layers * info_.experts);
      for (int64_t i = 0; i < std::ssize(routing); ++i) {
        const int64_t layer = i / info_.top_k % info_.moe_layers;
        touched[layer * info_.experts + routing[i]] = 1;
      }
      total += std::ranges::count_if(rank_.Sum("counting touched experts", touched),
                                     [](int64_t ranks) { return ranks > 0; });
    }
    return total / options_.decode_steps;
  }

  const Rank& rank_;
  CheckpointInfo info_;
  Json ceilings_;
  Json memory_;
  Model model_;
  BenchModelOptions options_;
};

std::string Row(std::string_view phase, const Json& cell, const char* length) {
  return Cat(Left(phase, 8), Right(Text(cell["batch"]), 6), Right(Text(cell[length]), 8),
             Right(Fixed(cell["ms"], 2), 11), Right(Fixed(cell["tokens_per_second"], 1), 12));
}

void BenchOnRank(const BenchModelOptions& options, const Rank& rank, const Checkpoint& checkpoint) {
  const ModelBench bench(options, rank, checkpoint);
  if (!rank.leads()) {
    for (const Prompts& prompts : bench.options().prefills) bench.Prefill(prompts);
    for (const int64_t sequences : bench.options().batches) bench.Decode(sequences);
    return;
  }
  Json report = bench.ceilings();
  report["ranks"] = rank.size();
  report["tensor_parallel"] = rank.team_size();
  report["transport"] = rank.transport();
  const auto show = [&](const auto&... parts) {
    if (!options.json) Print(parts..., "\n");
  };
  show(Text(report["device_name"]), ", ", Text(report["dtype"]), ": copy ",
       Metric(report["bytes_per_second"]), "B/s");
  if (rank.size() > 1) {
    show(rank.size(), " ranks (", rank.transport(), "), each ",
         rank.team_size() > 1 ? Cat("team of ", rank.team_size(), " ") : "",
         "with such a batch; the bound is for a device each");
  }
  show(Left("", 8), Right("batch", 6), Right("length", 8), Right("ms a step", 11),
       Right("tokens/s", 12), Right("bound", 12), Right("of bound", 10));

  for (const Prompts& prompts : bench.options().prefills) {
    show(Row("prefill", report["prefill"].emplace_back(bench.Prefill(prompts)), "length"));
  }
  for (const int64_t sequences : bench.options().batches) {
    const Json& cell = report["decode"].emplace_back(bench.Decode(sequences));
    const double bound = cell["bound_tokens_per_second"];
    show(Row("decode", cell, "context"), Right(Fixed(bound, 1), 12),
         Right(Fixed(100 * cell["tokens_per_second"].get<double>() / bound, 0) + "%", 10));
  }
  if (options.json) PrintJson(report);
}

}  // namespace

void BenchModel(const BenchModelOptions& options) {
  OnEachRank(options, OpenModelOrConfig, std::bind_front(BenchOnRank, std::cref(options)));
}

}  // namespace moe::cli

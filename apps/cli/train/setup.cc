#include "cli/train/setup.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "cli/console.h"
#include "cli/data/shuffle.h"
#include "cli/models.h"
#include "cli/progress_bar.h"
#include "cli/train/disk_room.h"
#include "cli/train/step.h"

namespace moe::cli {
namespace {

constexpr int64_t kMaxBatchTokens = int64_t{1} << 26;
// What suits new weights would wreck trained ones. This is the default of transformers' Trainer.
constexpr double kFineTuningRate = 5e-5;

TrainSettings ChooseSettings(const TrainOptions& options, const std::optional<SavedRun>& saved) {
  TrainSettings settings = saved ? WithSaved(options.settings, saved->settings) : options.settings;
  if (!options.resume && !settings.given.contains("lr") && !IsConfig(options.model)) {
    settings.optimiser.learning_rate = kFineTuningRate;
  }
  return settings;
}

void RefuseMisfit(const TrainSettings& settings) {
  const std::string misfit = settings.Misfit();
  if (!misfit.empty()) throw Failure(misfit, ", and a resume keeps the checkpoint's optimiser");
}

// A place means nothing in other data, or in another order.
DataPlace PlaceToResume(const SavedRun& saved, const SavedRun& run, bool speaks) {
  const auto tell = [&](const char* what) {
    if (speaks) Complain("note: ", run.data_name, what);
  };
  const bool changed = saved.data_fingerprint != run.data_fingerprint;
  if (changed && saved.data_name != run.data_name) {
    tell(" is not the checkpoint's data, and is read from its start");
    return {};
  }
  const TrainSettings& before = saved.settings;
  const TrainSettings& now = run.settings;
  if (before.length != now.length || before.shuffle != now.shuffle ||
      (now.shuffle && before.seed != now.seed)) {
    tell(" is now cut or ordered otherwise, so a new epoch begins");
    return {.epoch = saved.place.epoch + 1};
  }
  if (changed) tell(" has changed since the checkpoint, so some rows may be repeated or left out");
  return saved.place;
}

std::unique_ptr<RowStream> OpenEvalData(const std::string& path, const Checkpoint& checkpoint,
                                        int64_t length, bool warns) {
  auto stream = std::make_unique<RowStream>(
      path, checkpoint, RowStream::Options{.length = length, .once = true, .warns = warns});
  stream->Seek({});
  if (stream->Take(1).empty()) throw Failure(path, ": it has nothing to evaluate");
  return stream;
}

// Processes that were given other words or files would train on batches that do not fit together.
void CompareWithOtherRanks(const TrainOptions& options, const Rank& rank, const SavedRun& run,
                           const RowStream* eval_data) {
  if (rank.size() == 1) return;
  const auto compare = [&](const char* what, const std::string& text) {
    uint64_t hash = 0;
    for (const char c : text) hash = Mix(hash, static_cast<unsigned char>(c));
    const auto all =
        rank.target().group->AllGather<uint64_t>("comparing the options", {&hash, 1}).value();
    if (std::ranges::count(all, hash) != rank.size()) throw Failure("ranks disagree in ", what);
  };
  compare("the contents of --data", Cat(run.data_fingerprint));
  compare("--eval-data or --eval-every",
          Cat(eval_data != nullptr ? eval_data->Fingerprint() : 0, " ", options.eval_every));
  compare("the options of training",
          Cat(SavedRun{.settings = run.settings, .place = run.place}.ToNote(), options.steps, " ",
              options.weights_only));
}

Trainer CreateTrainer(const Rank& rank, const Checkpoint& checkpoint, const TrainSettings& settings,
                      TrainerOptions options) {
  Target target = rank.target();
  target.dtype = settings.dtype == "f32" ? Precision::kF32 : Precision::kBf16;
  options.max_tokens = RowsOfOneRank(rank, settings.pass_rows()) * settings.length;
  options.frozen = settings.frozen;
  options.recompute = settings.recompute;
  const auto recipes = Fp8Recipes();
  if (!recipes.contains(settings.fp8)) throw Failure("the checkpoint's FP8 recipe is unknown");
  options.fp8 = recipes.at(settings.fp8);
  if (options.fp8 == Fp8Recipe::kDelayed) {
    options.amax_history = settings.amax_history;
  } else if (settings.given.contains("amax-history")) {
    throw Failure("--amax-history needs --fp8 delayed");
  }
  ProgressBar bar("loading");
  Result<Trainer> trainer =
      Trainer::Create(checkpoint, options, target, rank.leads() ? bar.AsCallback() : Progress());
  if (!trainer && trainer.error().code() == MOE_OUT_OF_MEMORY) {
    throw Failure(trainer.error().message(),
                  "; --micro-batch, --recompute and --freeze save memory");
  }
  return std::move(trainer).value();
}

}  // namespace

Training Training::SetUp(const TrainOptions& options, const Rank& rank,
                         const Checkpoint& checkpoint) {
  if (checkpoint.info().vocabulary == 0) {
    throw Failure("this is not a language model; the library's Trainer takes any graph");
  }
  const std::optional<SavedRun> saved =
      options.resume ? SavedRun::Parse(TrainingStateOf(checkpoint).value().note) : std::nullopt;
  SavedRun run = {ChooseSettings(options, saved), std::filesystem::path(options.data).filename()};
  TrainSettings& settings = run.settings;
  if (saved) RefuseMisfit(settings);

  auto data = std::make_unique<RowStream>(
      options.data, checkpoint,
      RowStream::Options{.length = settings.length,
                         .seed = settings.shuffle ? std::optional(settings.seed) : std::nullopt,
                         .warns = rank.leads()});
  settings.length = data->length();
  if (settings.batch > kMaxBatchTokens / settings.length) {
    throw Failure("a batch of ", settings.batch, " rows of ", settings.length, " has more than ",
                  kMaxBatchTokens, " tokens");
  }
  run.data_fingerprint = data->Fingerprint();
  if (saved) run.place = PlaceToResume(*saved, run, rank.leads());
  data->Seek(run.place);
  auto eval_data = options.eval_data
                       ? OpenEvalData(*options.eval_data, checkpoint, settings.length, rank.leads())
                       : nullptr;
  CompareWithOtherRanks(options, rank, run, eval_data.get());

  // Of a checkpoint that another program wrote, only the trainer knows the optimiser.
  const bool foreign = options.resume && !saved;
  TrainerOptions wanted = {.resume = options.resume};
  if (!foreign) wanted.optimiser = settings.OptimiserFor(options.steps);
  Trainer trainer = CreateTrainer(rank, checkpoint, settings, wanted);
  if (foreign) {
    settings = WithSaved(settings, trainer.optimiser());
    RefuseMisfit(settings);
    trainer.SetOptimiser(settings.OptimiserFor(options.steps)).value();
  }
  if (rank.leads()) CheckDiskRoom(options, settings, checkpoint, trainer);
  return {std::move(run), std::move(data), std::move(eval_data), std::move(trainer)};
}

}  // namespace moe::cli

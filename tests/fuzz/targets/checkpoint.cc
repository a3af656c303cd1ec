// A .moe file with training state, resumed as `engine train --resume` does, for one step.

#include "cli/train/saved_run.h"
#include "tests/fuzz/model_file.h"
#include "tests/fuzz/refusals.h"

namespace moe::fuzz {
namespace {

constexpr int64_t kResumedRowLength = 2;

void ResumeData(const Checkpoint& checkpoint, const cli::SavedRun& saved) {
  static const std::string path = WriteScratch("resumed.jsonl", R"({"input_ids": [0, 0, 0, 0]})");
  cli::RowStream data(path, checkpoint,
                      {.length = kResumedRowLength, .seed = saved.settings.seed, .warns = false});
  data.Seek(saved.place);
  Expect(data.Take(3).size() == 3, "the data goes on");
}

void ResumeTraining(std::string_view file) {
  const Checkpoint checkpoint = Checkpoint::Open(WriteScratch("saved.moe", file)).value();
  const std::optional<cli::TrainingState> state = cli::TrainingStateOf(checkpoint);
  if (const auto saved = state ? cli::SavedRun::Parse(state->note) : std::nullopt) {
    Expect(cli::SavedRun::Parse(saved->ToNote()).has_value(), "the note can be saved again");
    ResumeData(checkpoint, *saved);
  }
  Trainer trainer = Trainer::Create(checkpoint, {.max_tokens = kResumedRowLength, .resume = true},
                                    {.device = "cpu", .threads = 1})
                        .value();
  const Tokens ids = {0, static_cast<int32_t>(checkpoint.info().vocabulary - 1)};
  const int64_t steps = trainer.steps();
  trainer.Forward({{"input_ids", TensorView(ids.data(), kInt32, {1, kResumedRowLength})}}).value();
  trainer.Backward().value();
  trainer.Update().value();
  Expect(trainer.steps() == steps + 1, "the step is counted");
}

const Registration kCheckpoint({
    .name = "checkpoint",
    .run = [](std::string_view file) { return RefusalOf([&] { ResumeTraining(file); }); },
    .seeds =
        [] {
          return TrainingFileSeeds(
              cli::SavedRun{.settings = {.length = kResumedRowLength}, .place = {1, 0, 1}}
                  .ToNote());
        },
    .mutate =
        [](Mutator& mutator, std::string& file) {
          (mutator.OneIn(3) ? MutateModelMetadata : MutateModelFile)(mutator, file);
        },
    .words = "* ** layers.* *.router sigmoid targets loss target_count logits.grad sgd cosine",
});

}  // namespace
}  // namespace moe::fuzz

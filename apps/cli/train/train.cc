#include <atomic>
#include <optional>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/rank.h"
#include "cli/stopwatch.h"
#include "cli/train/files.h"
#include "cli/train/log.h"
#include "cli/train/progress_line.h"
#include "cli/train/setup.h"
#include "cli/train/step.h"

namespace moe::cli {
namespace {

// One rank's loop. A signal, bad data or a full disk under the log stops all ranks after the same
// step, and what they have learnt is saved before the cause is reported.
class TrainLoop {
 public:
  TrainLoop(const TrainOptions& options, const Rank& rank, const Checkpoint& checkpoint)
      : options_(options),
        rank_(rank),
        training_(Training::SetUp(options, rank, checkpoint)),
        saved_step_(step()),
        progress_(options.steps) {
    if (options.log && rank.leads()) log_.emplace(*options.log, step());
  }

  // Returns false if a signal stopped it short.
  bool Run() {
    std::optional<InterruptScope> interruptible;
    if (rank_.owns_process()) interruptible.emplace();
    const int64_t first = step();
    while (step() < options_.steps) {
      const Stopwatch stopwatch;
      std::vector<Row> batch;
      Defer([&] { batch = training_.data->Take(settings().batch); });
      if (OnAnyRank(rank_, failure_ || Interrupted())) break;
      if (step() == first) Announce();
      Step(batch, stopwatch);
    }
    const bool finished = step() == options_.steps;
    const bool weights_only = finished && options_.weights_only;
    if (step() > saved_step_ || (finished && options_.resume)) Save(weights_only);
    if (step() > first || finished) Conclude(finished);
    if (failure_) throw Failure(*failure_);
    OnAnyRank(rank_, false);  // It brings the failure of another rank.
    return finished;
  }

 private:
  int64_t step() const { return training_.trainer.steps(); }
  const TrainSettings& settings() const { return training_.run.settings; }
  bool Every(int64_t period) const { return period > 0 && step() % period == 0; }

  // For work whose failure leaves the trainer sound.
  template <typename Work>
  void Defer(const Work& work) try {
    work();
  } catch (const Failure& error) {
    if (!failure_) failure_ = error.what();
  }

  template <typename... Parts>
  void Say(const Parts&... parts) {
    if (rank_.leads()) progress_.Say(Cat(parts...));
  }

  void Announce() {
    const Trainer& trainer = training_.trainer;
    int64_t trained = 0;
    for (const ParameterInfo& parameter : trainer.parameters()) {
      trained += parameter.trained ? static_cast<int64_t>(parameter.size()) : 0;
    }
    Say(options_.resume ? Cat("resuming after step ", step(), ": ") : "", "training ", trained,
        " parameters on ", rank_.Place(trainer.device_name()), " in ",
        Bytes(trainer.device_bytes()), "; batches of ", settings().batch, " x ", settings().length,
        " tokens, learning rate ", settings().optimiser.learning_rate);
  }

  void Step(std::span<const Row> batch, const Stopwatch& stopwatch) {
    StepReport report = TrainStep(rank_, training_.trainer, batch, settings().pass_rows());
    report.seconds = stopwatch.seconds();
    training_.run.place = training_.data->place();
    report.epoch = training_.run.place.epoch;
    if (rank_.leads()) progress_.Add(report);
    if (report.update.skipped != 0 && ++skipped_ == 1) {
      Say("step ", step(), " is skipped, since a gradient is not finite");
    }
    const bool last = step() == options_.steps;
    if (training_.eval_data && (last || Every(options_.eval_every))) {
      Defer([&] {
        report.eval_loss =
            EvaluateAll(rank_, training_.trainer, *training_.eval_data, settings().pass_rows());
      });
      if (report.eval_loss) Say("step ", step(), ": held-out loss ", Fixed(*report.eval_loss, 4));
    }
    // First, so that no checkpoint is ahead of the log.
    if (log_) Defer([&] { log_->Write(report); });
    if (!last && Every(settings().save_every)) Save(/*weights_only=*/false);
  }

  void Save(bool weights_only) {
    const SaveOptions how = {weights_only ? "" : training_.run.ToNote(), weights_only};
    training_.trainer.Save(options_.output, how).value();
    saved_step_ = step();
  }

  void Conclude(bool finished) {
    if (skipped_ > 0) {
      Say("engine: warning: skipped ", Count(skipped_, "step"),
          " whose gradients were not finite; a lower --lr may help");
    }
    Say("wrote ", options_.output, " after step ", step(),
        finished ? "" : Cat(" of ", options_.steps, "; add --resume to go on"));
  }

  const TrainOptions& options_;
  const Rank& rank_;
  Training training_;
  int64_t saved_step_;
  int64_t skipped_ = 0;
  ProgressLine progress_;
  std::optional<TrainLog> log_;
  std::optional<std::string> failure_;
};

void CheckStepsLeft(const TrainOptions& options, const Checkpoint& checkpoint) {
  const int64_t done = options.resume ? TrainingStateOf(checkpoint).value().steps : 0;
  if (done <= options.steps) return;
  throw Failure("the checkpoint is at step ", done, ", past --steps ", options.steps,
                ", which counts from the start of training");
}

}  // namespace

void Train(const TrainOptions& options) {
  std::atomic<bool> finished = true;
  OnEachRank(
      options, [&](const std::string& /*model*/) { return OpenStart(options); },
      [&](const Rank& rank, const Checkpoint& checkpoint) {
        if (rank.leads()) CheckTrainOutputs(options);
        CheckStepsLeft(options, checkpoint);
        if (!TrainLoop(options, rank, checkpoint).Run()) finished = false;
      });
  // The signal went to another rank's process.
  if (!finished && !Interrupted()) throw QuietFailure();
}

}  // namespace moe::cli

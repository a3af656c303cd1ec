#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/rank.h"
#include "cli/stopwatch.h"
#include "cli/train/files.h"
#include "cli/train/log.h"
#include "cli/train/notes.h"
#include "cli/train/progress_line.h"
#include "cli/train/setup.h"
#include "cli/train/step.h"

namespace moe::cli {
namespace {

constexpr int64_t kMaxSkipsInARow = 5;

// One rank's loop. A signal, bad data or a full disk under the log stops all ranks after the same
// step, and what they have learnt is saved before the cause is reported. A run that diverges stops
// too, and leaves the last save as it is.
class TrainLoop {
 public:
  TrainLoop(const TrainOptions& options, const Rank& rank, const Checkpoint& checkpoint)
      : options_(options),
        rank_(rank),
        checkpoint_(checkpoint),
        training_(Training::SetUp(options, rank, checkpoint)),
        saved_step_(step()),
        saved_file_(options.resume ? FileToResume(options) : ""),
        progress_(options.steps) {
    if (options.log && rank.leads()) log_.emplace(*options.log, step());
  }

  // Returns false if a signal stopped it short.
  bool Run() {
    std::optional<InterruptScope> interruptible;
    if (rank_.owns_process()) interruptible.emplace();
    const int64_t first = step();
    while (step() < options_.steps && !diverged_) {
      const Stopwatch stopwatch;
      std::vector<Row> batch;
      Defer([&] { batch = training_.data->Take(settings().batch); });
      if (OnAnyRank(rank_, failure_ || Interrupted())) break;
      if (step() == first) Announce();
      Step(batch, stopwatch);
    }
    // The last step concludes a run by itself, before it evaluates.
    if (step() > first ? !finished() : finished()) Conclude();
    if (failure_) throw Failure(*failure_);
    OnAnyRank(rank_, false);  // It brings the failure of another rank.
    return finished();
  }

 private:
  int64_t step() const { return training_.trainer.steps(); }
  bool finished() const { return step() == options_.steps; }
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
    if (rank_.leads()) NoteSurprises(options_, settings(), checkpoint_);
    const Trainer& trainer = training_.trainer;
    int64_t trained = 0;
    for (const ParameterInfo& parameter : trainer.parameters()) {
      trained += parameter.trained ? static_cast<int64_t>(parameter.size()) : 0;
    }
    Say(options_.resume ? Cat("resuming ", saved_file_, " after step ", step(), ": ") : "",
        "training ", trained, " parameters on ", rank_.Place(trainer.device_name()), " in ",
        Bytes(trainer.device_bytes()), "; batches of ", settings().batch, " x ", settings().length,
        " tokens, learning rate ", settings().optimiser.learning_rate);
  }

  void Step(std::span<const Row> batch, const Stopwatch& stopwatch) {
    StepReport report = TrainStep(rank_, training_.trainer, batch, settings().pass_rows());
    report.seconds = stopwatch.seconds();
    training_.run.place = training_.data->place();
    report.epoch = training_.run.place.epoch;
    if (rank_.leads()) progress_.Add(report);
    CountSkips(report.update.skipped != 0);
    if (skips_in_a_row_ == 0 || probe_.empty()) probe_.assign(batch.begin(), batch.end());

    const bool evaluates = training_.eval_data && (finished() || Every(options_.eval_every));
    // First, so that no checkpoint is ahead of the log.
    if (log_) Defer([&] { evaluates ? log_->Draft(report) : log_->Write(report); });
    save_due_ = save_due_ || Every(settings().save_every);
    if (finished()) {
      Conclude();
    } else if (save_due_ && skips_in_a_row_ == 0 && !SaveIfSound()) {
      Say("step ", step(), " is not saved, since the loss of its weights is not finite");
    }
    if (!evaluates) return;
    if (!diverged_) Defer([&] { report.eval_loss = Evaluate(); });
    if (log_) Defer([&] { log_->Write(report); });
  }

  void CountSkips(bool skipped) {
    skips_in_a_row_ = skipped ? skips_in_a_row_ + 1 : 0;
    updated_ = updated_ || !skipped;
    if (skipped && ++skipped_ == 1)
      Say("step ", step(), " is skipped, since a gradient is not finite");
    if (skips_in_a_row_ == kMaxSkipsInARow) {
      Diverge(Cat("the gradients of ", kMaxSkipsInARow, " steps in a row were not finite"));
    }
  }

  std::optional<double> Evaluate() {
    if (finished()) Say("evaluating on ", options_.eval_data.value_or(""));
    const std::optional<double> loss =
        EvaluateAll(rank_, training_.trainer, *training_.eval_data, settings().pass_rows());
    if (loss) Say("step ", step(), ": held-out loss ", Fixed(*loss, 4));
    return loss;
  }

  // An update that wrecks the weights looks like any other, and only the next step would show it.
  bool SaveIfSound() {
    if (!HasFiniteLoss(rank_, training_.trainer, probe_, settings().pass_rows())) return false;
    const bool weights_only = finished() && options_.weights_only;
    const SaveOptions how = {weights_only ? "" : training_.run.ToNote(), weights_only};
    const auto saved = training_.trainer.Save(options_.output, how);
    if (!saved.ok() && !saved_file_.empty()) {
      Say("step ", step(), " was not saved; ", saved_file_, " is whole, at step ", saved_step_);
    }
    saved.value();
    saved_step_ = step();
    saved_file_ = options_.output;
    save_due_ = false;
    return true;
  }

  // All ranks come here together, and rank 0 reports it.
  void Diverge(const std::string& symptom) {
    diverged_ = true;
    if (!rank_.leads()) return;
    failure_ = Cat("training diverged by step ", step(), ": ", symptom, "; ", WayOut());
  }

  std::string WayOut() const {
    if (!updated_)
      return Cat("no update was made, so ", options_.resume ? saved_file_ : options_.model,
                 " may be damaged");
    if (saved_file_.empty()) return "nothing was saved, so start again with a lower --lr";
    return Cat("the last good save is ", saved_file_, " at step ", saved_step_,
               ", so --resume with a lower --lr");
  }

  void Conclude() {
    if (!diverged_ && (step() > saved_step_ || finished()) && !SaveIfSound()) {
      Diverge("the loss of its weights is not finite");
    }
    if (diverged_) return;
    if (skipped_ > 0) {
      Say("engine: warning: skipped ", Count(skipped_, "step"),
          " whose gradients were not finite; a lower --lr may help");
    }
    Say("wrote ", options_.output, " after step ", step(),
        finished() ? "" : Cat(" of ", options_.steps, "; add --resume to go on"));
  }

  const TrainOptions& options_;
  const Rank& rank_;
  const Checkpoint& checkpoint_;
  Training training_;
  int64_t saved_step_;
  std::string saved_file_;  // Empty until there is one.
  bool save_due_ = false;   // A save waits for a step that is not skipped.
  // The last batch that was not skipped, so that a bad batch does not pass for bad weights.
  std::vector<Row> probe_;
  int64_t skipped_ = 0;
  int64_t skips_in_a_row_ = 0;
  bool updated_ = false;
  bool diverged_ = false;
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

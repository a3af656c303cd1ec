#include "cli/train/step.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cli/interrupt.h"
#include "cli/progress_bar.h"

namespace moe::cli {
namespace {

// This team's rows of a pass, padded to the longest of them.
class PassInputs {
 public:
  PassInputs(const Rank& rank, std::span<const Row> pass) {
    const size_t first = pass.size() * rank.team() / rank.teams();
    const size_t end = pass.size() * (rank.team() + 1) / rank.teams();
    const std::span<const Row> mine = pass.subspan(first, end - first);
    rows_ = std::ssize(mine);
    for (const Row& row : mine) length_ = std::max(length_, row.size());
    const auto add = [&](Tokens& tensor, const Tokens& values, int32_t padding) {
      tensor.insert(tensor.end(), values.begin(), values.end());
      tensor.insert(tensor.end(), length_ - values.size(), padding);
    };
    for (const Row& row : mine) {
      add(ids_, row.ids, 0);
      add(targets_, row.targets, kIgnore);
      add(positions_, row.positions, 0);
      add(mask_, Tokens(row.size(), 1), 0);
    }
  }

  std::vector<NamedView> views() const {
    if (ids_.empty()) return {};
    const auto view = [&](const Tokens& tensor) {
      return TensorView(tensor.data(), kInt32, {rows_, length_});
    };
    return {{"input_ids", view(ids_)},
            {"targets", view(targets_)},
            {"positions", view(positions_)},
            {"mask", view(mask_)}};
  }

 private:
  int64_t rows_ = 0;
  int64_t length_ = 0;
  Tokens ids_, targets_, positions_, mask_;
};

double ShareOf(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
}

}  // namespace

int64_t RowsOfOneRank(const Rank& rank, int64_t pass_rows) {
  return (pass_rows + rank.teams() - 1) / rank.teams();
}

StepReport TrainStep(const Rank& rank, Trainer& trainer, std::span<const Row> batch,
                     int64_t pass_rows) {
  StepReport report;
  for (const Row& row : batch) {
    report.targets += row.target_count;
    report.tokens += row.size();
  }
  while (!batch.empty()) {
    const std::span<const Row> pass = batch.first(std::min<size_t>(pass_rows, batch.size()));
    batch = batch.subspan(pass.size());
    const Losses losses = trainer.Forward(PassInputs(rank, pass).views()).value();
    const double share = ShareOf(losses.targets, report.targets);
    trainer.Backward({}, share).value();
    report.loss += share * losses.cross_entropy;
    report.balance_loss += share * losses.balance;
    report.z_loss += share * losses.z;
  }
  report.update = trainer.Update().value();
  return report;
}

bool HasFiniteLoss(const Rank& rank, Trainer& trainer, std::span<const Row> batch,
                   int64_t pass_rows) {
  bool finite = true;
  while (!batch.empty()) {
    const std::span<const Row> pass = batch.first(std::min<size_t>(pass_rows, batch.size()));
    batch = batch.subspan(pass.size());
    const Losses losses = trainer.Evaluate(PassInputs(rank, pass).views()).value();
    finite = finite && std::isfinite(losses.cross_entropy);
  }
  return !OnAnyRank(rank, !finite);
}

std::optional<double> EvaluateAll(const Rank& rank, Trainer& trainer, RowStream& stream,
                                  int64_t pass_rows) {
  double sum = 0;
  int64_t targets = 0;
  stream.Seek({});
  ProgressBar bar("evaluating");
  for (std::vector<Row> pass; !(pass = stream.Take(pass_rows)).empty();) {
    if (OnAnyRank(rank, Interrupted())) return std::nullopt;
    const Losses losses = trainer.Evaluate(PassInputs(rank, pass).views()).value();
    sum += losses.cross_entropy * static_cast<double>(losses.targets);
    targets += losses.targets;
    if (rank.leads()) bar.Update(stream.BytesTaken(), stream.file_bytes());
  }
  return sum / static_cast<double>(targets);
}

bool OnAnyRank(const Rank& rank, bool mine) {
  const std::vector<int64_t> vote = {mine ? 1 : 0};
  return rank.Sum("agreeing whether to go on", vote).front() > 0;
}

}  // namespace moe::cli

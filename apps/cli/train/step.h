#pragma once

// The trainer's calls for a batch. Every rank holds all of its rows, and computes a share of them.

#include <cstdint>
#include <optional>
#include <span>

#include "cli/data/row_stream.h"
#include "cli/rank.h"
#include "engine/engine.h"

namespace moe::cli {

struct StepReport {
  double loss = 0;  // The cross entropy. It and the next two are means over the whole batch.
  double balance_loss = 0;
  double z_loss = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  UpdateReport update = {};
  int64_t epoch = 0;  // From 0.
  double seconds = 0;
  std::optional<double> eval_loss;
};

// The most rows that a rank gets of a pass.
int64_t RowsOfOneRank(const Rank& rank, int64_t pass_rows);

// Collective. The gradients of `batch`, gathered over passes of `pass_rows`, and an update.
StepReport TrainStep(const Rank& rank, Trainer& trainer, std::span<const Row> batch,
                     int64_t pass_rows);

// Collective. Whether the weights give a finite loss on `batch`. It changes nothing.
bool HasFiniteLoss(const Rank& rank, Trainer& trainer, std::span<const Row> batch,
                   int64_t pass_rows);

// Collective, with a progress bar. The cross entropy over all of `stream`; none if any rank is
// interrupted.
std::optional<double> EvaluateAll(const Rank& rank, Trainer& trainer, RowStream& stream,
                                  int64_t pass_rows);

// Collective. Whether `mine` holds on any rank.
bool OnAnyRank(const Rank& rank, bool mine);

}  // namespace moe::cli

#include "engine/train/saved_training.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/agreement.h"
#include "serialization/moe_reader.h"
#include "serialization/moe_writer.h"

namespace moe {
namespace {

// Rank 0 writes, and asks the others for each window of a tensor as the file gets there.
class Collector {
 public:
  Collector(const ParameterLayout& layout, TrainingMachine& machine)
      : layout_(layout), shares_(layout, machine), ranks_(machine.target().ranks.get()) {}

  // For rank 0. It is valid as long as the collector.
  StoredTensor Tensor(int64_t entry, Array array, DType dtype) {
    const auto make = [this, entry, array, dtype](int64_t first, std::span<std::byte> bytes) {
      return Fill({entry, static_cast<int64_t>(array), first, std::ssize(bytes) / SizeOf(dtype)},
                  dtype, bytes.data());
    };
    return {{{.dtype = dtype, .make = make, .count = layout_.entries()[entry].dims.Count()}}};
  }

  // For rank 0, while it does other work, so that its peers do not run into their deadline.
  Status KeepPeersWaiting() {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_word_ < std::chrono::milliseconds(200)) return OkStatus();
    last_word_ = now;
    return Announce({.entry = kWait}).status();
  }
  Status DismissPeers() { return Announce({.entry = kDone}).status(); }

  // For the other ranks, until they are dismissed.
  Status Serve() {
    while (true) {
      MOE_ASSIGN_OR_RETURN(const Window window, Announce({}));
      if (window.entry == kDone) return OkStatus();
      if (window.entry != kWait) MOE_RETURN_IF_ERROR(Gather(window, nullptr));
    }
  }

 private:
  static constexpr int64_t kWait = -1;
  static constexpr int64_t kDone = -2;

  struct Window {
    int64_t entry = kWait;
    int64_t array = 0;
    int64_t first = 0;
    int64_t count = 0;
  };

  // Gives every rank the window of rank 0.
  StatusOr<Window> Announce(const Window& mine) const {
    if (ranks_ == nullptr) return mine;
    std::vector<Window> all(ranks_->size());
    MOE_RETURN_IF_ERROR(GatherFromRanks<Window>(ranks_, "saving a checkpoint", mine, all));
    return all.front();
  }

  Status Gather(const Window& window, float* elements) const {
    return shares_.Gather(layout_.entries()[window.entry], static_cast<Array>(window.array),
                          window.first, window.count, elements);
  }

  Status Fill(const Window& wanted, DType dtype, std::byte* target) {
    if (wanted.entry != window_.entry || wanted.array != window_.array ||
        wanted.first < window_.first ||
        wanted.first + wanted.count > window_.first + window_.count) {
      // A window that spans all ranks' experts has them all send at once.
      const int64_t span = ranks_ != nullptr ? int64_t{1} << 28 : wanted.count;
      window_ = wanted;
      window_.count = std::min(span, layout_.entries()[wanted.entry].dims.Count() - wanted.first);
      elements_.resize(window_.count);
      MOE_RETURN_IF_ERROR(Announce(window_).status());
      MOE_RETURN_IF_ERROR(Gather(window_, elements_.data()));
    }
    Convert(DType::kF32, &elements_[wanted.first - window_.first], dtype, target, wanted.count);
    return OkStatus();
  }

  const ParameterLayout& layout_;
  const Shares shares_;
  Communicator* ranks_;
  Window window_;
  std::vector<float> elements_;
  std::chrono::steady_clock::time_point last_word_ = std::chrono::steady_clock::now();
};

void WriteRecord(const TrainingRecord& record, Attributes& metadata) {
  record.optimiser.WriteTo(metadata);
  metadata["training.frozen"] = absl::StrJoin(record.frozen, " ");
  metadata["training.steps"] = record.steps;
  metadata["training.applied"] = record.applied;
  metadata["training.note"] = record.note;
}

}  // namespace

StatusOr<TrainingRecord> TrainingRecord::Of(const Checkpoint& checkpoint) {
  const Attributes& metadata = checkpoint.metadata;
  MOE_REQUIRE(metadata.contains("training.steps"),
              "the checkpoint holds only weights, so there is no training to resume");
  TrainingRecord record{
      .frozen = absl::StrSplit(metadata.String("training.frozen"), ' ', absl::SkipEmpty()),
      .steps = metadata.Int("training.steps"),
      .applied = metadata.Int("training.applied"),
      .note = metadata.String("training.note")};
  if (record.applied < 0 || record.steps < record.applied || record.steps > int64_t{1} << 60) {
    return Corrupt("the checkpoint claims ", record.applied, " updates in ", record.steps,
                   " steps");
  }
  MOE_ASSIGN_OR_RETURN(record.optimiser, OptimiserConfig::From(metadata));
  return record;
}

std::string MomentName(int moment, std::string_view parameter) {
  return Cat(moment == 0 ? "first" : "second", "_moment/", parameter);
}

Status VerifyShare(const Checkpoint& checkpoint, int rank, int ranks) {
  Checkpoint share = checkpoint;
  int64_t index = 0;
  const auto of_another = [&](const auto& /*tensor*/) { return index++ % ranks != rank; };
  std::erase_if(share.tensors, of_another);
  std::erase_if(share.state, of_another);
  return VerifyHashes(share);
}

Status SaveTraining(Checkpoint checkpoint, const TrainingRecord* record,
                    const ParameterLayout& layout, TrainingMachine& machine,
                    const std::filesystem::path& path) {
  Collector collector(layout, machine);
  Communicator* ranks = machine.target().ranks.get();
  if (machine.target().planning.rank > 0) return Agree(ranks, "ending a save", collector.Serve());

  checkpoint.state.clear();
  checkpoint.metadata.EraseStartingWith("training.");
  if (record != nullptr) WriteRecord(*record, checkpoint.metadata);
  for (int64_t index = 0; const ParameterLayout::Entry& entry : layout.entries()) {
    const DType dtype = record != nullptr ? DType::kF32 : layout.groups()[entry.group].dtype;
    checkpoint.tensors[entry.name] = collector.Tensor(index, Array::kMaster, dtype);
    for (int moment = 0; record != nullptr && moment < record->optimiser.moments(); ++moment) {
      checkpoint.state[MomentName(moment, entry.name)] =
          collector.Tensor(index, MomentArray(moment), DType::kF32);
    }
    ++index;
  }
  Status peers;
  const Status written = WriteMoe(checkpoint, path, [&](int64_t /*done*/, int64_t /*total*/) {
    peers.Update(collector.KeepPeersWaiting());
    return peers.ok();
  });
  MOE_RETURN_IF_ERROR(peers);
  const Status dismissed = collector.DismissPeers();
  return Agree(ranks, "ending a save", written.ok() ? dismissed : written);
}

}  // namespace moe

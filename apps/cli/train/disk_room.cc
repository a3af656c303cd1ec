#include "cli/train/disk_room.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "cli/console.h"
#include "cli/json.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

namespace fs = std::filesystem;

struct SaveBytes {
  int64_t resumable;
  int64_t weights_only;
};

// Without the graph and the padding, which are small.
SaveBytes BytesOfSaves(const TrainSettings& settings, const Checkpoint& checkpoint,
                       const Trainer& trainer) {
  int64_t trained = 0;
  int64_t frozen = 0;
  for (const ParameterInfo& parameter : trainer.parameters()) {
    (parameter.trained ? trained : frozen) += static_cast<int64_t>(parameter.size());
  }
  // Frozen parameters keep their stored type, and the tokenizer comes along.
  const CheckpointInfo info = checkpoint.info();
  int64_t kept = frozen * (info.stored_bytes / info.parameters);
  const Json description =
      Json::parse(experimental::Describe(checkpoint, {.device = "cpu", .threads = 1}).value());
  for (const Json& bytes : description.at("files")) kept += bytes.get<int64_t>();
  const int moments =
      settings.algorithm == "sgd" ? static_cast<int>(settings.optimiser.momentum > 0) : 2;
  return {kept + trained * 4 * (1 + moments), kept + trained * (settings.dtype == "f32" ? 4 : 2)};
}

// What the first save frees. A file that is resumed stays mapped, and so keeps its room.
int64_t BytesReplaced(const TrainOptions& options) {
  std::error_code error;
  const uintmax_t bytes = fs::file_size(options.output, error);
  return error || options.resume ? 0 : static_cast<int64_t>(bytes);
}

}  // namespace

void CheckDiskRoom(const TrainOptions& options, const TrainSettings& settings,
                   const Checkpoint& checkpoint, const Trainer& trainer) {
  const SaveBytes bytes = BytesOfSaves(settings, checkpoint, trainer);
  const int64_t every = settings.save_every;
  const int64_t earlier = every > 0 ? (options.steps - 1) / every - trainer.steps() / every : 0;
  const int64_t last = options.weights_only ? bytes.weights_only : bytes.resumable;
  const int64_t first = earlier > 0 ? bytes.resumable : last;
  const std::string refusal =
      Cat("cannot write --output ", options.output, ": a save takes ", Bytes(first));

  rlimit limit = {};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_less(limit.rlim_cur, first)) {
    throw Failure(refusal, ", but `ulimit -f` allows ",
                  Bytes(static_cast<int64_t>(limit.rlim_cur)));
  }

  // A save is written beside the one that it replaces.
  const int64_t second = earlier > 1 ? bytes.resumable : last;
  const int64_t needed =
      first + (earlier > 0 ? std::max<int64_t>(0, second - BytesReplaced(options)) : 0);
  std::error_code error;
  const fs::space_info space = fs::space(fs::path(options.output).parent_path() / ".", error);
  // Some network file systems report no size at all.
  if (error || space.capacity == 0 || std::cmp_less_equal(needed, space.available)) return;
  throw Failure(
      refusal,
      needed > first ? Cat(", and --save-every needs ", Bytes(needed), " for two at a time") : "",
      ", but the disk has ", Bytes(static_cast<int64_t>(space.available)), " free");
}

}  // namespace moe::cli

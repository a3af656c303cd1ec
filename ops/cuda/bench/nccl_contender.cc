#include "ops/cuda/bench/contender.h"

#ifdef MOE_NCCL

#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/heap/agreeing.h"
#include "ops/cuda/nccl/library.h"

namespace moe::cuda {
namespace {

Status CheckNccl(const NcclLibrary& nccl, ncclResult_t result) {
  if (result == ncclSuccess) return OkStatus();
  return Unavailable("NCCL failed: ", nccl.describe_result(result));
}

StatusOr<ncclUniqueId> IdFrom(const StatusOr<NcclLibrary>& nccl, bool wanted) {
  MOE_RETURN_IF_ERROR(nccl.status());
  ncclUniqueId id = {};
  if (wanted) MOE_RETURN_IF_ERROR(CheckNccl(*nccl, nccl->new_id(&id)));
  return id;
}

class NcclContender final : public Contender {
 public:
  NcclContender(const NcclLibrary& nccl, ncclComm_t comm, int ranks)
      : nccl_(nccl), comm_(comm, nccl.destroy), ranks_(ranks) {}

  Status Queue(Stream& stream, const CollectiveTrial& trial) override {
    const auto& queue = CudaStream::QueueOf(stream);
    const DeviceScope scope(queue.chip.ordinal);
    return CheckNccl(nccl_, Call(trial, queue.stream));
  }

 private:
  ncclResult_t Call(const CollectiveTrial& trial, cudaStream_t stream) const {
    const size_t count = trial.bytes / 2;
    ncclComm_t comm = comm_.get();
    switch (trial.kind) {
      case CollectiveTrial::kAllGather:
        return nccl_.all_gather(trial.in, trial.out, count / ranks_, ncclBfloat16, comm, stream);
      case CollectiveTrial::kReduceScatter:
        return nccl_.reduce_scatter(trial.in, trial.out, count / ranks_, ncclBfloat16, ncclSum,
                                    comm, stream);
      case CollectiveTrial::kAllToAll:
      case CollectiveTrial::kRows:
        return AllToAll(trial, stream);
      default:
        return nccl_.all_reduce(trial.in, trial.out, count, ncclBfloat16, ncclSum, comm, stream);
    }
  }

  // The group's end reports an error of any call in it.
  ncclResult_t AllToAll(const CollectiveTrial& trial, cudaStream_t stream) const {
    const size_t bytes = trial.bytes / ranks_;
    nccl_.start_group();
    for (int peer = 0; peer < ranks_; ++peer) {
      nccl_.send(static_cast<const std::byte*>(trial.in) + peer * bytes, bytes, ncclUint8, peer,
                 comm_.get(), stream);
      nccl_.receive(static_cast<std::byte*>(trial.out) + peer * bytes, bytes, ncclUint8, peer,
                    comm_.get(), stream);
    }
    return nccl_.end_group();
  }

  NcclLibrary nccl_;
  std::unique_ptr<ncclComm, decltype(&ncclCommDestroy)> comm_;
  int ranks_;
};

}  // namespace

StatusOr<std::unique_ptr<Contender>> OpenNcclContender(const HeapRanks& ranks, int ordinal,
                                                       std::string& version) {
  const DeviceScope scope(ordinal);
  const StatusOr<NcclLibrary> nccl = NcclLibrary::Open("");
  MOE_ASSIGN_OR_RETURN(const std::vector<ncclUniqueId> ids,
                       GatherOrFail(ranks, "opening NCCL", IdFrom(nccl, ranks.rank == 0)));
  version = NcclLibrary::VersionText(nccl->version);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t comm = nullptr;
  const Status made =
      CheckNccl(*nccl, nccl->create(&comm, ranks.size, ids[0], ranks.rank, &config));
  auto contender = std::make_unique<NcclContender>(*nccl, made.ok() ? comm : nullptr, ranks.size);
  MOE_RETURN_IF_ERROR(AllSucceed(ranks, "starting NCCL", made));
  return contender;
}

}  // namespace moe::cuda

#else

namespace moe::cuda {

StatusOr<std::unique_ptr<Contender>> OpenNcclContender(const HeapRanks& /*ranks*/, int /*ordinal*/,
                                                       std::string& /*version*/) {
  return Unsupported("this build was made without nccl.h");
}

}  // namespace moe::cuda

#endif

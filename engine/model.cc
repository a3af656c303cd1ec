#include "engine/model.h"

#include "engine/value_block.h"
#include "graph/passes/precision.h"

namespace moe {
namespace {

// The stored bytes of a tensor, if kernels can read them as `dtype` where they lie; else null.
const std::byte* InPlace(const StoredTensor& stored, DType dtype, const DeviceInfo& device) {
  if (!device.shares_host_memory || stored.pieces.size() != 1) return nullptr;
  const Piece& piece = stored.pieces.front();
  const bool aligned = reinterpret_cast<uintptr_t>(piece.bytes.data()) % SizeOf(dtype) == 0;
  return piece.dtype == dtype && aligned ? piece.bytes.data() : nullptr;
}

}  // namespace

StatusOr<Graph> GraphFor(const Checkpoint& checkpoint, const Target& target) {
  Graph graph = checkpoint.graph;
  const bool widens = target.device->info().widens_weights;
  MOE_RETURN_IF_ERROR(SetPrecision(graph, target.dtype, [&](const Value& weight) {
    const bool stored_as_bf16 = checkpoint.tensors.at(weight.name).dtype() == DType::kBF16;
    return widens && stored_as_bf16 ? DType::kBF16 : target.dtype;
  }));
  return graph;
}

StatusOr<std::shared_ptr<const Model>> Model::Load(std::shared_ptr<const Checkpoint> checkpoint,
                                                   Target target, const Progress& progress) {
  auto model = std::make_shared<Model>();
  MOE_ASSIGN_OR_RETURN(model->graph_, GraphFor(*checkpoint, target));
  model->checkpoint_ = std::move(checkpoint);
  model->target_ = std::move(target);
  MOE_RETURN_IF_ERROR(model->PlaceWeights(progress));
  return model;
}

Status Model::PlaceWeights(const Progress& progress) {
  addresses_.resize(graph_.values.size());
  std::vector<ValueId> copied;
  int64_t total = 0;
  for (const ValueId id : graph_.WithRole(Role::kParameter)) {
    const Value& value = graph_.values[id];
    const std::byte* stored =
        InPlace(checkpoint_->tensors.at(value.name), value.type.dtype, target_.device->info());
    addresses_[id] = const_cast<std::byte*>(stored);  // Plans never write a parameter.
    if (stored != nullptr) continue;
    copied.push_back(id);
    total += value.type.Bytes();
  }

  ValueBlock block;
  block.Add(graph_, copied, {});
  MOE_ASSIGN_OR_RETURN(
      copies_, target_.Allocate(block.bytes(), target_.device->info().shares_host_memory
                                                   ? "weights that must be joined or converted (an "
                                                     "imported bf16 .moe file is read in place)"
                                                   : "the weights"));
  block.Bind(copies_.get(), addresses_);

  MOE_ASSIGN_OR_RETURN(const auto stream, target_.device->CreateStream(Priority::kNormal));
  int64_t done = 0;
  for (const ValueId id : copied) {
    const Value& value = graph_.values[id];
    auto* next = static_cast<std::byte*>(addresses_[id]);
    MOE_RETURN_IF_ERROR(checkpoint_->tensors.at(value.name)
                            .Read(value.type.dtype, [&](std::span<const std::byte> chunk) {
                              MOE_RETURN_IF_ERROR(stream->Copy(next, chunk.data(), chunk.size()));
                              MOE_RETURN_IF_ERROR(stream->Synchronize());
                              next += chunk.size();
                              done += chunk.size();
                              return !progress || progress(done, total)
                                         ? OkStatus()
                                         : absl::CancelledError("loading was cancelled");
                            }));
  }
  return OkStatus();
}

std::vector<void*> Model::Addresses(const Graph& derived) const {
  std::vector<void*> addresses = addresses_;
  addresses.resize(derived.values.size());
  return addresses;
}

}  // namespace moe

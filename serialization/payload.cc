#include "serialization/payload.h"

#define XXH_INLINE_ALL  // Lets a state live on the stack.
#include <xxhash.h>

#include "serialization/mapped_file.h"
#include "serialization/quantisation.h"

namespace moe {

bool Payload::is_scales() const { return quantised != nullptr && tensor == &quantised->scales; }

int64_t Payload::size() const {
  return blob != nullptr ? std::ssize(blob->bytes) : tensor->elements() * SizeOf(tensor->dtype());
}

std::optional<uint64_t> Payload::recorded_hash() const {
  return blob != nullptr ? blob->hash : tensor->hash;
}

std::string Payload::Label() const {
  if (blob != nullptr) return Cat("blob ", Quoted(name));
  if (is_scales()) return Cat("the table of scales of tensor ", Quoted(name));
  return Cat(is_state ? "moment " : "tensor ", Quoted(name));
}

std::vector<Payload> PayloadsOf(const Checkpoint& checkpoint) {
  std::vector<Payload> payloads;
  payloads.reserve(checkpoint.blobs.size() + checkpoint.tensors.size() + checkpoint.state.size());
  for (const auto& [name, blob] : checkpoint.blobs) {
    payloads.push_back({.name = name, .blob = &blob});
  }
  for (const Value& value : checkpoint.graph.values) {
    const auto found = checkpoint.tensors.find(value.name);
    if (found == checkpoint.tensors.end()) continue;
    if (const Quantised* quantised = found->second.quantised.get()) {
      for (const StoredTensor* part : {&quantised->codes, &quantised->scales}) {
        payloads.push_back({.name = value.name, .tensor = part, .quantised = quantised});
      }
    } else {
      payloads.push_back({.name = value.name, .tensor = &found->second});
    }
  }
  for (const auto& [name, moment] : checkpoint.state) {
    payloads.push_back({.name = name, .tensor = &moment, .is_state = true});
  }
  return payloads;
}

StatusOr<std::vector<uint64_t>> StreamPayloads(std::span<const Payload> payloads,
                                               const PayloadSink& sink, const Progress& progress) {
  int64_t total = 0;
  for (const Payload& payload : payloads) total += payload.size();
  int64_t done = 0;
  std::vector<uint64_t> hashes;
  for (const Payload& payload : payloads) {
    XXH3_state_t state = {};
    XXH3_64bits_reset(&state);
    const int64_t start = done;
    const auto take = [&](std::span<const std::byte> chunk) {
      XXH3_64bits_update(&state, chunk.data(), chunk.size());
      if (sink) MOE_RETURN_IF_ERROR(sink(hashes.size(), done - start, chunk));
      done += std::ssize(chunk);
      return !progress || progress(done, total) ? OkStatus() : absl::CancelledError("cancelled");
    };
    MOE_RETURN_IF_ERROR(payload.blob != nullptr
                            ? take(AsBytes(payload.blob->bytes))
                            : payload.tensor->Read(payload.tensor->dtype(), take));
    const uint64_t hash = XXH3_64bits_digest(&state);
    if (payload.recorded_hash().value_or(hash) != hash) {
      return Corrupt(payload.Label(), " is damaged: its data does not match its hash");
    }
    hashes.push_back(hash);
  }
  return hashes;
}

}  // namespace moe

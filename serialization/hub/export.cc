#include "serialization/hub/export.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "serialization/hub/block_fp8.h"
#include "serialization/hub/companions.h"
#include "serialization/hub/exportable.h"
#include "serialization/hub/folder_update.h"
#include "serialization/hub/order.h"
#include "serialization/hub/shards.h"
#include "serialization/in_file.h"
#include "serialization/json.h"
#include "serialization/listing.h"
#include "serialization/payload.h"

namespace moe::hub {
namespace {

using nlohmann::json;

// A parameter on its way out. Its tensors lie end to end in one shard, so it is written as one run.
struct Outgoing {
  Payload payload;
  Layout layout;
  DType dtype;
  AtomicFile* file = nullptr;
  int64_t offset = 0;

  int64_t bytes() const { return payload.tensor->elements() * SizeOf(dtype); }
};

std::vector<Outgoing> OutgoingOf(const Checkpoint& checkpoint, const ModelSpec& spec,
                                 std::optional<DType> dtype) {
  std::vector<Outgoing> all;
  for (const Value& value : checkpoint.graph.values) {
    if (value.role != Role::kParameter) continue;
    std::vector<Layout> layouts = LayoutsOf(value, spec.decoder, spec.family->spellings);
    if (layouts.empty()) continue;
    const StoredTensor& tensor = checkpoint.tensors.at(value.name);
    // The choice hangs on its small differences, so transformers never rounds it either.
    const bool stays = dtype != DType::kF32 && value.name.ends_with("choice_bias");
    all.push_back(
        {{value.name, &tensor}, std::move(layouts[0]), dtype && !stays ? *dtype : tensor.dtype()});
  }
  return all;
}

using Shard = std::vector<Outgoing*>;

std::vector<Shard> CutIntoShards(std::vector<Outgoing>& all, int64_t limit) {
  std::vector<Shard> shards;
  int64_t room = -1;
  for (Outgoing& one : all) {
    if (one.bytes() > room) {
      shards.emplace_back();
      room = limit;
    }
    shards.back().push_back(&one);
    room -= one.bytes();
  }
  return shards;
}

std::string ShardName(size_t index, size_t count) {
  if (count == 1) return std::string(kWholeFile);
  std::array<char, 64> name = {};
  std::snprintf(name.data(), name.size(), "model-%05zu-of-%05zu.safetensors", index + 1, count);
  return name.data();
}

// Starts the file with its header, and tells each parameter where it goes.
Status StartShard(Shard shard, const std::string& name, FolderUpdate& update) {
  // With the widest types first, every tensor is aligned to its element.
  std::ranges::stable_sort(shard, std::greater(),
                           [](const Outgoing* one) { return SizeOf(one->dtype); });
  std::vector<NamedTensor> tensors;
  for (const Outgoing* one : shard) {
    for (const HubTensor& part : one->layout) tensors.push_back({part.name, one->dtype, part.dims});
  }
  MOE_ASSIGN_OR_RETURN(const std::string header, SafetensorsHeader(tensors));
  int64_t size = std::ssize(header);
  for (Outgoing* one : shard) {
    one->offset = size;
    size += one->bytes();
  }
  MOE_ASSIGN_OR_RETURN(AtomicFile* const file, update.Add(name, header, size));
  for (Outgoing* one : shard) one->file = file;
  return OkStatus();
}

Status AddText(FolderUpdate& update, std::string_view name, std::string_view text) {
  return update.Add(std::string(name), text, std::ssize(text)).status();
}

Status StartShards(const std::vector<Shard>& shards, FolderUpdate& update) {
  json files = json::object();
  int64_t total = 0;
  for (size_t index = 0; index < shards.size(); ++index) {
    const std::string name = ShardName(index, shards.size());
    MOE_RETURN_IF_ERROR(StartShard(shards[index], name, update));
    for (const Outgoing* one : shards[index]) {
      for (const HubTensor& part : one->layout) files[part.name] = name;
      total += one->bytes();
    }
  }
  if (shards.size() == 1) return OkStatus();
  json index = json::object();
  index["metadata"] = json::object_t{{"total_size", total}};
  index["weight_map"] = std::move(files);
  return AddText(update, kIndexFile, index.dump(2) + "\n");
}

// PyTorch's name of the type that most elements have. transformers loads every tensor as that.
std::string_view PrevailingType(const std::vector<Outgoing>& all) {
  std::map<DType, int64_t> counts;
  for (const Outgoing& one : all) counts[one.dtype] += one.payload.tensor->elements();
  const auto count = [](const auto& entry) { return entry.second; };
  const DType dtype = std::ranges::max_element(counts, {}, count)->first;
  if (dtype == DType::kF32) return "float32";
  return dtype == DType::kBF16 ? "bfloat16" : "float16";
}

StatusOr<std::string> ExportedConfig(std::string_view original, const ModelSpec& spec,
                                     std::string_view dtype) {
  MOE_ASSIGN_OR_RETURN(json config, ParsePythonJson(original));
  config["architectures"] = json::array({spec.family->architecture});
  config["tie_word_embeddings"] = spec.decoder.tied_head;
  config["dtype"] = dtype;
  config.erase(std::string(kQuantisationKey));  // Quantised tensors go out widened.
  if (config.contains("torch_dtype")) config["torch_dtype"] = dtype;
  return config.dump(2, ' ', /*ensure_ascii=*/true) + "\n";
}

Status StreamWeights(const std::vector<Outgoing>& all, const std::filesystem::path& folder,
                     const Progress& progress) {
  std::vector<Payload> payloads(all.size());
  std::ranges::transform(all, payloads.begin(), &Outgoing::payload);
  std::vector<std::byte> converted;
  std::optional<HubOrderer> orderer;
  const auto write = [&](size_t index, int64_t offset, std::span<const std::byte> chunk) {
    const Outgoing& one = all[index];
    const DType stored = one.payload.tensor->dtype();
    if (stored != one.dtype) {
      const int64_t count = std::ssize(chunk) / SizeOf(stored);
      converted.resize(count * SizeOf(one.dtype));
      Convert(stored, chunk.data(), one.dtype, converted.data(), count);
      chunk = converted;
    }
    const auto put = [&](int64_t at, std::span<const std::byte> bytes) {
      return InFile(folder, one.file->Write(one.offset + at, bytes));
    };
    if (one.layout[0].order.plain()) return put(offset / SizeOf(stored) * SizeOf(one.dtype), chunk);
    if (offset == 0) orderer.emplace(one.layout[0], one.dtype);
    return orderer->Push(chunk, put);
  };
  return StreamPayloads(payloads, write, progress).status();
}

}  // namespace

Status ExportFolder(const Checkpoint& checkpoint, const std::filesystem::path& folder,
                    const ExportOptions& options, const Progress& progress) {
  MOE_ASSIGN_OR_RETURN(const ModelSpec spec, ExportableSpec(checkpoint));
  std::vector<Outgoing> all = OutgoingOf(checkpoint, spec, options.dtype);
  MOE_ASSIGN_OR_RETURN(
      const std::string config,
      ExportedConfig(checkpoint.blobs.at(kConfigFile).bytes, spec, PrevailingType(all)));

  MOE_RETURN_IF_ERROR(VerifyQuantised(checkpoint));

  FolderUpdate update(WithoutFinalSlash(folder));
  MOE_RETURN_IF_ERROR(update.Open());
  MOE_RETURN_IF_ERROR(AddText(update, kConfigFile, config));
  for (const char* name : kCompanionFiles) {
    const auto blob = checkpoint.blobs.find(name);
    if (blob == checkpoint.blobs.end()) continue;
    MOE_RETURN_IF_ERROR(AddText(update, name, blob->second.bytes));
  }
  MOE_RETURN_IF_ERROR(StartShards(CutIntoShards(all, options.shard_bytes), update));
  MOE_RETURN_IF_ERROR(StreamWeights(all, folder, progress));
  return update.Commit();
}

}  // namespace moe::hub

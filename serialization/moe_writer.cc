#include "serialization/moe_writer.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "graph/validate.h"
#include "serialization/atomic_file.h"
#include "serialization/in_file.h"
#include "serialization/moe_generated.h"
#include "serialization/moe_layout.h"
#include "serialization/payload.h"
#include "serialization/quantisation.h"
#include "serialization/storable.h"

namespace moe {
namespace {

using flatbuffers::Offset;

// How many operands and attributes an op had in its first release, if it has gained any since.
struct FirstForm {
  std::string_view op;
  size_t operands;
  size_t attributes;
};
constexpr auto kFirstForms = std::to_array<FirstForm>({
    {"attention", 4, 3},
    {"grouped_gemm", 3, 0},
    {"rope", 3, 1},
    {"route", 4, 4},
    {"swiglu", 1, 0},
});

// Without the later operands and attributes that it does not use, which an older reader refuses.
Node InOldestForm(Node node) {
  const auto* first = std::ranges::find(kFirstForms, node.op->name, &FirstForm::op);
  if (first == kFirstForms.end()) return node;
  while (node.inputs.size() > first->operands && node.inputs.back() == kAbsent) {
    node.inputs.pop_back();
  }
  for (const AttributeDef& later : std::span(node.op->attributes).subspan(first->attributes)) {
    const auto found = node.attributes.find(later.name);
    if (found != node.attributes.end() && found->second == later.fallback) {
      node.attributes.erase(later.name);
    }
  }
  return node;
}

// Each part is made in a statement of its own: the order of arguments differs between compilers,
// and the bytes of a file should not.
class CatalogueEncoder {
 public:
  // `ranges` has one entry for each payload. The size of the result does not depend on them.
  std::vector<std::byte> Encode(const Checkpoint& checkpoint, std::span<const Payload> payloads,
                                std::span<const schema::Range> ranges) && {
    std::map<std::string_view, Dims> shapes;
    for (const Value& value : checkpoint.graph.values) shapes[value.name] = value.type.dims;
    std::vector<Offset<schema::Tensor>> tensors;
    std::vector<Offset<schema::Tensor>> state;
    std::vector<Offset<schema::Blob>> blobs;
    for (size_t i = 0; i < payloads.size(); ++i) {
      const Payload& payload = payloads[i];
      const auto name = Text(payload.name);
      if (payload.blob != nullptr) {
        blobs.push_back(schema::CreateBlob(builder_, name, &ranges[i]));
      } else if (!payload.is_scales()) {
        const auto dtype = Text(NameOf(payload.tensor->dtype()));
        const auto dims =
            Encode(shapes[payload.is_state ? ParameterOfMoment(payload.name) : payload.name]);
        Offset<schema::Quantisation> blocks;
        if (payload.quantised != nullptr) blocks = Encode(*payload.quantised, ranges[i + 1]);
        (payload.is_state ? state : tensors)
            .push_back(schema::CreateTensor(builder_, name, dtype, dims, &ranges[i], blocks));
      }
    }
    std::vector<Offset<flatbuffers::String>> needed;
    for (const std::string_view feature : {kQuantisedFeature, kPackedFeature}) {
      const auto needs = [&](const Payload& payload) {
        return payload.is_scales() && payload.quantised->scheme.feature() == feature;
      };
      if (std::ranges::any_of(payloads, needs)) needed.push_back(Text(feature));
    }
    const auto features = builder_.CreateVector(needed);
    const auto values = List(checkpoint.graph.values);
    const auto nodes = List(checkpoint.graph.nodes);
    const auto graph = schema::CreateGraph(builder_, values, nodes);
    const auto tensor_list = builder_.CreateVector(tensors);
    const auto blob_list = builder_.CreateVector(blobs);
    const auto metadata = List(checkpoint.metadata);
    Offset<flatbuffers::Vector<Offset<schema::Tensor>>> state_list;
    if (!state.empty()) state_list = builder_.CreateVector(state);
    schema::FinishCatalogueBuffer(
        builder_, schema::CreateCatalogue(builder_, features, graph, tensor_list, blob_list,
                                          metadata, state_list));
    const auto bytes = std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
    return {bytes.begin(), bytes.end()};
  }

 private:
  Offset<flatbuffers::String> Text(std::string_view text) {
    return builder_.CreateSharedString(std::string(text));
  }

  Offset<flatbuffers::Vector<int64_t>> Encode(const Dims& dims) {
    return builder_.CreateVector(dims.begin(), dims.rank());
  }

  Offset<schema::Quantisation> Encode(const Quantised& tensor, const schema::Range& scales) {
    const auto scheme = Text(tensor.scheme.name);
    const auto block_shape = Encode(tensor.scheme.BlockShape(tensor.dims));
    const auto scale_dtype = Text(NameOf(tensor.scales.dtype()));
    return schema::CreateQuantisation(builder_, scheme, block_shape, scale_dtype, &scales);
  }

  Offset<schema::Attribute> Encode(const Attributes::value_type& attribute) {
    const auto name = Text(attribute.first);
    const auto holding = [&]<typename Table>(Offset<Table> value) {
      return schema::CreateAttribute(
          builder_, name, schema::AttributeValueTraits<Table>::enum_value, value.Union());
    };
    return std::visit([&](const auto& value) { return holding(Box(value)); }, attribute.second);
  }

  Offset<schema::BoolValue> Box(bool value) { return schema::CreateBoolValue(builder_, value); }
  Offset<schema::IntValue> Box(int64_t value) { return schema::CreateIntValue(builder_, value); }
  Offset<schema::FloatValue> Box(double value) { return schema::CreateFloatValue(builder_, value); }
  Offset<schema::StringValue> Box(const std::string& value) {
    return schema::CreateStringValue(builder_, Text(value));
  }
  Offset<schema::IntsValue> Box(const std::vector<int64_t>& value) {
    return schema::CreateIntsValue(builder_, builder_.CreateVector(value));
  }

  Offset<schema::Value> Encode(const Value& value) {
    const auto name = Text(value.name);
    const auto role = Text(NameOf(value.role));
    const auto dtype = Text(NameOf(value.type.dtype));
    const auto dims = Encode(value.type.dims);
    const auto symbol = Text(NameOf(value.type.symbol));
    return schema::CreateValue(builder_, name, role, dtype, dims, symbol);
  }

  Offset<schema::Node> Encode(const Node& whole) {
    const Node node = InOldestForm(whole);
    const auto op = Text(node.op->name);
    const auto inputs = builder_.CreateVector(node.inputs.data(), node.inputs.size());
    const auto outputs = builder_.CreateVector(node.outputs.data(), node.outputs.size());
    const auto attributes = List(node.attributes);
    return schema::CreateNode(builder_, op, node.op->version, inputs, outputs, attributes);
  }

  template <typename Items>
  auto List(const Items& items) -> Offset<flatbuffers::Vector<decltype(Encode(*items.begin()))>> {
    std::vector<decltype(Encode(*items.begin()))> offsets;
    offsets.reserve(items.size());
    for (const auto& item : items) offsets.push_back(Encode(item));
    return builder_.CreateVector(offsets);
  }

  flatbuffers::FlatBufferBuilder builder_;
};

bool IsZero(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes.front() == std::byte{0} &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

Status Write(const Checkpoint& checkpoint, const std::filesystem::path& path,
             const Progress& progress) {
  Graph graph = checkpoint.graph;
  MOE_RETURN_IF_ERROR(ValidateLogical(graph));
  MOE_RETURN_IF_ERROR(CheckStorable(checkpoint));

  const std::vector<Payload> payloads = PayloadsOf(checkpoint);
  std::vector<schema::Range> ranges;
  int64_t data_bytes = 0;
  for (const Payload& payload : payloads) {
    ranges.emplace_back(data_bytes, payload.size(), 0);
    data_bytes += RoundUp(payload.size(), kMoeAlignment);
  }

  // The catalogue holds the hashes, so it is encoded once for its size and written last.
  const int64_t catalogue_bytes =
      std::ssize(CatalogueEncoder().Encode(checkpoint, payloads, ranges));
  MOE_REQUIRE(catalogue_bytes <= kMaxCatalogueBytes, "the graph and metadata take ",
              ByteCount(catalogue_bytes), ", more than the limit of ",
              ByteCount(kMaxCatalogueBytes));
  const int64_t data_start = DataSectionStart(catalogue_bytes);
  AtomicFile file;
  MOE_RETURN_IF_ERROR(file.Open(path, data_start + data_bytes));

  const auto write = [&](size_t index, int64_t offset, std::span<const std::byte> chunk) {
    if (IsZero(chunk)) return OkStatus();  // The file starts as zeros, which take no disk.
    return file.Write(data_start + static_cast<int64_t>(ranges[index].offset()) + offset, chunk);
  };
  MOE_ASSIGN_OR_RETURN(const auto hashes, StreamPayloads(payloads, write, progress));
  for (size_t i = 0; i < ranges.size(); ++i) {
    ranges[i] = {ranges[i].offset(), ranges[i].size(), hashes[i]};
  }

  const std::vector<std::byte> catalogue = CatalogueEncoder().Encode(checkpoint, payloads, ranges);
  MoeHeader header{.version = kMoeVersion,
                   .catalogue_bytes = catalogue.size(),
                   .file_bytes = static_cast<uint64_t>(data_start + data_bytes)};
  std::ranges::copy(kMoeMagic, header.magic.begin());
  header.checksum = ChecksumOf(header, catalogue);
  MOE_RETURN_IF_ERROR(file.Write(0, std::as_bytes(std::span(&header, 1))));
  MOE_RETURN_IF_ERROR(file.Write(sizeof(header), catalogue));
  return file.Commit();
}

}  // namespace

Status WriteMoe(const Checkpoint& checkpoint, const std::filesystem::path& path,
                const Progress& progress) {
  const Status status = Write(checkpoint, path, progress);
  // Damage is the source's, and must not be laid to the file that was being written.
  return absl::IsDataLoss(status) ? status : InFile(path, status);
}

}  // namespace moe

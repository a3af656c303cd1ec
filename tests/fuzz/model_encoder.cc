#include "tests/fuzz/model_encoder.h"

#include <xxhash.h>

#include <cstring>

#include "serialization/mapped_file.h"
#include "serialization/moe_generated.h"
#include "serialization/moe_layout.h"
#include "serialization/payload.h"
#include "serialization/quantisation.h"
#include "serialization/storable.h"

namespace moe::fuzz {
namespace {

using flatbuffers::Offset;

class UncheckedEncoder {
 public:
  explicit UncheckedEncoder(const Checkpoint& model) : model_(model) {}

  std::string Encode() && {
    for (const Payload& payload : PayloadsOf(model_)) Add(payload);
    const auto graph = EncodeGraph();
    const auto metadata = EncodeAll(model_.metadata);
    schema::FinishCatalogueBuffer(
        builder_, schema::CreateCatalogueDirect(builder_, &features_, graph, &tensors_, &blobs_,
                                                &metadata, &state_));
    MoeHeader header{.version = kMoeVersion, .catalogue_bytes = builder_.GetSize()};
    kMoeMagic.copy(header.magic.data(), kMoeMagic.size());
    std::string file(AsText(std::as_bytes(std::span(&header, 1))));
    file.append(reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize());
    file.resize(DataSectionStart(builder_.GetSize()));
    SealModelFile(file += data_);
    return file;
  }

 private:
  schema::Range Append(std::string_view bytes) {
    const schema::Range range(data_.size(), bytes.size(), XXH3_64bits(bytes.data(), bytes.size()));
    data_.append(bytes).resize(RoundUp(range.offset() + range.size(), kMoeAlignment));
    return range;
  }

  schema::Range Append(const StoredTensor& tensor) {
    std::string bytes;
    const auto keep = [&](std::span<const std::byte> chunk) {
      bytes += AsText(chunk);
      return OkStatus();
    };
    tensor.Read(tensor.dtype(), keep).IgnoreError();
    return Append(bytes);
  }

  void Add(const Payload& payload) {
    const std::string name(payload.name);
    if (payload.blob != nullptr) {
      const schema::Range range = Append(payload.blob->bytes);
      return blobs_.push_back(schema::CreateBlobDirect(builder_, name.c_str(), &range));
    }
    if (payload.is_scales()) return;
    const ValueId id = model_.graph.Find(payload.is_state ? ParameterOfMoment(name) : name);
    const Dims dims = id == kAbsent ? Dims() : model_.graph.values[id].type.dims;
    const std::vector extents(dims.begin(), dims.end());
    const schema::Range range = Append(*payload.tensor);
    const auto blocks = payload.quantised != nullptr ? AddScales(*payload.quantised) : 0;
    const std::string dtype(NameOf(payload.tensor->dtype()));
    (payload.is_state ? state_ : tensors_)
        .push_back(schema::CreateTensorDirect(builder_, name.c_str(), dtype.c_str(), &extents,
                                              &range, blocks));
  }

  Offset<schema::Quantisation> AddScales(const Quantised& tensor) {
    features_ = {builder_.CreateString(std::string(tensor.scheme.feature()))};
    const Dims block = tensor.scheme.BlockShape(tensor.dims);
    const std::vector extents(block.begin(), block.end());
    const schema::Range range = Append(tensor.scales);
    return schema::CreateQuantisationDirect(
        builder_, std::string(tensor.scheme.name).c_str(), &extents,
        std::string(NameOf(tensor.scales.dtype())).c_str(), &range);
  }

  Offset<schema::Graph> EncodeGraph() {
    std::vector<Offset<schema::Value>> values;
    values.reserve(model_.graph.values.size());
    for (const Value& value : model_.graph.values) {
      const std::vector dims(value.type.dims.begin(), value.type.dims.end());
      values.push_back(schema::CreateValueDirect(
          builder_, value.name.c_str(), std::string(NameOf(value.role)).c_str(),
          std::string(NameOf(value.type.dtype)).c_str(), &dims,
          std::string(NameOf(value.type.symbol)).c_str()));
    }
    std::vector<Offset<schema::Node>> nodes;
    for (const Node& node : model_.graph.nodes) {
      const auto attributes = EncodeAll(node.attributes);
      const std::vector inputs(node.inputs.begin(), node.inputs.end());
      const std::vector outputs(node.outputs.begin(), node.outputs.end());
      nodes.push_back(schema::CreateNodeDirect(builder_, std::string(node.op->name).c_str(),
                                               node.op->version, &inputs, &outputs, &attributes));
    }
    return schema::CreateGraphDirect(builder_, &values, &nodes);
  }

  std::vector<Offset<schema::Attribute>> EncodeAll(const Attributes& attributes) {
    std::vector<Offset<schema::Attribute>> list;
    for (const auto& [name, attribute] : attributes) {
      const auto box = std::visit([&](const auto& value) { return Box(value).Union(); }, attribute);
      // The union lists the types in the variant's order, from 1.
      const auto type = static_cast<schema::AttributeValue>(attribute.index() + 1);
      list.push_back(schema::CreateAttributeDirect(builder_, name.c_str(), type, box));
    }
    return list;
  }

  Offset<schema::BoolValue> Box(bool value) { return schema::CreateBoolValue(builder_, value); }
  Offset<schema::IntValue> Box(int64_t value) { return schema::CreateIntValue(builder_, value); }
  Offset<schema::FloatValue> Box(double value) { return schema::CreateFloatValue(builder_, value); }
  Offset<schema::StringValue> Box(const std::string& value) {
    return schema::CreateStringValue(builder_, builder_.CreateString(value));
  }
  Offset<schema::IntsValue> Box(const std::vector<int64_t>& value) {
    return schema::CreateIntsValueDirect(builder_, &value);
  }

  const Checkpoint& model_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Offset<flatbuffers::String>> features_;
  std::vector<Offset<schema::Tensor>> tensors_;
  std::vector<Offset<schema::Tensor>> state_;
  std::vector<Offset<schema::Blob>> blobs_;
  std::string data_;
};

}  // namespace

std::string EncodeModelFile(const Checkpoint& model) { return UncheckedEncoder(model).Encode(); }

void SealModelFile(std::string& file) {
  MoeHeader header = {};
  if (file.size() < sizeof header) return;
  std::memcpy(&header, file.data(), sizeof header);
  header.file_bytes = file.size();
  const auto catalogue = std::string_view(file).substr(sizeof header, header.catalogue_bytes);
  header.checksum = ChecksumOf(header, AsBytes(catalogue));
  std::memcpy(file.data(), &header, sizeof header);
}

}  // namespace moe::fuzz

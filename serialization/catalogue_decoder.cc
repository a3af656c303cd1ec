#include "serialization/catalogue_decoder.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "graph/validate.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_generated.h"
#include "serialization/moe_layout.h"
#include "serialization/quantisation.h"
#include "serialization/storable.h"

namespace moe {
namespace {

template <typename Table>
using Tables = flatbuffers::Vector<flatbuffers::Offset<Table>>;

constexpr int kMaxDepth = 16;

std::string_view View(const flatbuffers::String* text) { return {text->c_str(), text->size()}; }

template <typename... Parts>
Status TooNew(const Parts&... parts) {
  return Unsupported(parts..., ", which this version of the engine does not have");
}

StatusOr<DType> DecodeDType(const flatbuffers::String* name) {
  const std::optional<DType> dtype = ParseDType(View(name));
  if (!dtype) return TooNew("needs the type ", Quoted(View(name)));
  return *dtype;
}

StatusOr<Role> DecodeRole(const flatbuffers::String* name) {
  for (const Role role : {Role::kInput, Role::kOutput, Role::kParameter, Role::kTemporary}) {
    if (NameOf(role) == View(name)) return role;
  }
  return TooNew("needs the role ", Quoted(View(name)));
}

class Decoder {
 public:
  Decoder(std::span<const std::byte> data, bool mapped) : data_(data), mapped_(mapped) {}

  StatusOr<Checkpoint> Decode(const schema::Catalogue& catalogue) && {
    for (const flatbuffers::String* feature : *catalogue.features()) {
      if (View(feature) != kQuantisedFeature && View(feature) != kPackedFeature) {
        return TooNew("needs the feature ", Quoted(View(feature)));
      }
      features_.insert(View(feature));
    }
    MOE_RETURN_IF_ERROR(AddEach("value", *catalogue.graph()->values(), kMaxStoredValues));
    MOE_RETURN_IF_ERROR(AddEach("node", *catalogue.graph()->nodes(), kMaxStoredNodes));
    MOE_RETURN_IF_ERROR(ValidateLogical(checkpoint_.graph));
    for (const Value& value : checkpoint_.graph.values) {
      if (value.role == Role::kParameter) shapes_[value.name] = value.type.dims;
    }
    MOE_RETURN_IF_ERROR(AddEach("blob", *catalogue.blobs(), kMaxBlobs));
    MOE_RETURN_IF_ERROR(AddEach("tensor", *catalogue.tensors(), kMaxStoredValues));
    if (catalogue.state() != nullptr) {
      MOE_RETURN_IF_ERROR(
          AddEach("moment", *catalogue.state(), kMaxStoredState, /*is_state=*/true));
    }
    MOE_RETURN_IF_ERROR(Within("metadata", Fill(checkpoint_.metadata, *catalogue.metadata())));
    MOE_RETURN_IF_ERROR(CheckStorable(checkpoint_));
    return std::move(checkpoint_);
  }

 private:
  template <typename Table, typename... Extra>
  Status AddEach(std::string_view kind, const Tables<Table>& tables, int64_t limit,
                 Extra... extra) {
    MOE_REQUIRE(tables.size() <= limit, tables.size(), " ", kind, "s are more than the limit of ",
                limit);
    for (size_t index = 0; index < tables.size(); ++index) {
      const Table& table = *tables.Get(index);
      const Status status = Add(table, extra...);
      if (status.ok()) continue;
      if constexpr (requires { table.name(); }) {
        if (table.name()->size() > 0) {
          return Within(Cat(kind, " ", Quoted(View(table.name()))), status);
        }
      }
      return Within(Cat(kind, " ", index), status);
    }
    return OkStatus();
  }

  Status Add(const schema::Value& stored) {
    Value value;
    MOE_ASSIGN_OR_RETURN(value.name, Copy<std::string>(stored.name()));
    MOE_ASSIGN_OR_RETURN(value.role, DecodeRole(stored.role()));
    MOE_ASSIGN_OR_RETURN(value.type.dtype, DecodeDType(stored.dtype()));
    MOE_ASSIGN_OR_RETURN(value.type.dims, DecodeDims(stored.dims()));
    const std::optional<Symbol> symbol = ParseSymbol(View(stored.symbol()));
    if (!symbol) return TooNew("needs the open size ", Quoted(View(stored.symbol())));
    value.type.symbol = *symbol;
    checkpoint_.graph.Add(std::move(value));
    return OkStatus();
  }

  Status Add(const schema::Node& stored) {
    Node node{.op = FindOp(View(stored.op()))};
    if (node.op == nullptr) return TooNew("needs the op ", Quoted(View(stored.op())));
    if (stored.version() != node.op->version) {
      return TooNew("needs version ", stored.version(), " of the op ", node.op->name);
    }
    MOE_ASSIGN_OR_RETURN(node.inputs, Copy<ValueIds>(stored.inputs()));
    MOE_ASSIGN_OR_RETURN(node.outputs, Copy<ValueIds>(stored.outputs()));
    // The op may have gained optional operands since the file was written.
    node.inputs.resize(std::max(node.inputs.size(), node.op->inputs.size()), kAbsent);
    MOE_RETURN_IF_ERROR(Fill(node.attributes, *stored.attributes()));
    checkpoint_.graph.nodes.push_back(std::move(node));
    return OkStatus();
  }

  Status Add(const schema::Tensor& stored, bool is_state = false) {
    const schema::Quantisation* blocks = stored.quantisation();
    if (blocks != nullptr && FindScheme(View(blocks->scheme())) == nullptr) {
      return TooNew("needs the quantisation ", Quoted(View(blocks->scheme())));
    }
    MOE_ASSIGN_OR_RETURN(const DType dtype, DecodeDType(stored.dtype()));
    MOE_ASSIGN_OR_RETURN(const Dims dims, DecodeDims(stored.dims()));
    MOE_ASSIGN_OR_RETURN(std::string name, Copy<std::string>(stored.name()));
    const auto shape = shapes_.find(is_state ? ParameterOfMoment(name) : name);
    MOE_REQUIRE(shape != shapes_.end(), "belongs to no parameter");
    MOE_REQUIRE(dims == shape->second, "is ", dims, ", but its parameter is ", shape->second);
    MOE_ASSIGN_OR_RETURN(const auto bytes, Claim(*stored.data()));
    StoredTensor tensor{{{dtype, bytes, mapped_}}, stored.data()->hash()};
    if (blocks != nullptr) {
      MOE_ASSIGN_OR_RETURN(tensor, WithScales(std::move(tensor), dims, *blocks));
    }
    auto& tensors = is_state ? checkpoint_.state : checkpoint_.tensors;
    MOE_REQUIRE(tensors.emplace(std::move(name), std::move(tensor)).second, "is stored twice");
    return OkStatus();
  }

  StatusOr<StoredTensor> WithScales(StoredTensor codes, const Dims& dims,
                                    const schema::Quantisation& stored) {
    const Scheme& scheme = *FindScheme(View(stored.scheme()));
    MOE_REQUIRE(features_.contains(scheme.feature()),
                "is quantised, but the file lacks the feature ", scheme.feature());
    MOE_REQUIRE(dims.rank() >= 2, "is ", dims, ", but only matrices can be quantised");
    MOE_ASSIGN_OR_RETURN(const Dims block, DecodeDims(stored.block_shape()));
    if (block != scheme.BlockShape(dims)) {
      return TooNew("needs ", scheme.name, " in blocks of ", block);
    }
    MOE_ASSIGN_OR_RETURN(const DType dtype, DecodeDType(stored.scale_dtype()));
    MOE_ASSIGN_OR_RETURN(const auto bytes, Claim(*stored.scales()));
    StoredTensor scales{{{dtype, bytes, mapped_}}, stored.scales()->hash()};
    return TensorOf({scheme, dims, std::move(codes), std::move(scales)});
  }

  Status Add(const schema::Blob& stored) {
    MOE_ASSIGN_OR_RETURN(std::string name, Copy<std::string>(stored.name()));
    MOE_ASSIGN_OR_RETURN(const auto bytes, Claim(*stored.data()));
    const Blob blob{AsText(bytes), stored.data()->hash()};
    MOE_REQUIRE(checkpoint_.blobs.emplace(std::move(name), blob).second, "is stored twice");
    return OkStatus();
  }

  Status Fill(Attributes& attributes, const Tables<schema::Attribute>& list) {
    for (const schema::Attribute* stored : list) {
      MOE_ASSIGN_OR_RETURN(const std::string name, Copy<std::string>(stored->name()));
      MOE_ASSIGN_OR_RETURN(const Attribute value, DecodeValue(*stored));
      MOE_REQUIRE(attributes.emplace(name, value), "attribute ", Quoted(View(stored->name())),
                  " is stored twice");
    }
    return OkStatus();
  }

  // The verifier passes a union of an unknown type, and one with a type but no value.
  StatusOr<Attribute> DecodeValue(const schema::Attribute& stored) {
    if (const auto* box = stored.value_as_BoolValue()) return Attribute(box->value());
    if (const auto* box = stored.value_as_IntValue()) return Attribute(box->value());
    if (const auto* box = stored.value_as_FloatValue()) return Attribute(box->value());
    if (const auto* box = stored.value_as_StringValue()) return Copy<std::string>(box->value());
    if (const auto* box = stored.value_as_IntsValue()) {
      return Copy<std::vector<int64_t>>(box->value());
    }
    return Unsupported("attribute ", Quoted(View(stored.name())), " has no value of a known type");
  }

  StatusOr<Dims> DecodeDims(const flatbuffers::Vector<int64_t>* stored) {
    MOE_REQUIRE(stored->size() <= kMaxRank, stored->size(), " axes are more than the limit of ",
                kMaxRank);
    MOE_ASSIGN_OR_RETURN(const auto extents, Copy<std::vector<int64_t>>(stored));
    return Dims(extents);
  }

  // Any number of tables may share one vector, so what is copied is counted. And the verifier does
  // not check that 64-bit elements are aligned, so they are copied as bytes.
  template <typename Container>
  StatusOr<Container> Copy(const flatbuffers::Vector<typename Container::value_type>* stored) {
    const size_t bytes = stored->size() * sizeof(typename Container::value_type);
    copied_bytes_ += bytes;
    MOE_REQUIRE(copied_bytes_ <= kMaxCatalogueBytes,
                "the catalogue unfolds to more than the limit of ", ByteCount(kMaxCatalogueBytes));
    Container copy(stored->size(), {});
    if (bytes > 0) std::memcpy(copy.data(), stored->Data(), bytes);
    return copy;
  }

  // Ranges come in the order of the catalogue, so none can overlap another.
  StatusOr<std::span<const std::byte>> Claim(const schema::Range& range) {
    const uint64_t offset = range.offset();
    MOE_REQUIRE(offset <= data_.size() && range.size() <= data_.size() - offset, range.size(),
                " bytes at offset ", offset, " lie outside the ", data_.size(), " of data");
    MOE_REQUIRE(offset % kMoeAlignment == 0, "offset ", offset, " is not a multiple of ",
                kMoeAlignment);
    MOE_REQUIRE(offset >= claimed_end_, "offset ", offset, " overlaps the data before it");
    claimed_end_ = offset + range.size();
    return data_.subspan(offset, range.size());
  }

  const std::span<const std::byte> data_;
  const bool mapped_;
  Checkpoint checkpoint_;
  std::map<std::string_view, Dims> shapes_;
  std::set<std::string_view> features_;
  size_t copied_bytes_ = 0;
  uint64_t claimed_end_ = 0;
};

}  // namespace

StatusOr<Checkpoint> DecodeCatalogue(std::span<const std::byte> catalogue,
                                     std::span<const std::byte> data, bool mapped) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(catalogue.data()),
                                 catalogue.size(), kMaxDepth, kMaxCatalogueTables);
  if (!schema::VerifyCatalogueBuffer(verifier)) {
    return Corrupt("the catalogue is not a well-formed FlatBuffer of at most ", kMaxCatalogueTables,
                   " tables");
  }
  return Decoder(data, mapped).Decode(*schema::GetCatalogue(catalogue.data()));
}

}  // namespace moe

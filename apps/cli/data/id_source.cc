// `input_ids` in safetensors. A block is a row. Rows are read rather than mapped, since a mapping
// would grow with each that has been touched.

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <string>

#include "cli/data/source.h"
#include "cli/json_limits.h"

namespace moe::cli {
namespace {

constexpr int64_t kMaxHeaderBytes = 32 << 20;
constexpr int64_t kWindowIds = 1 << 18;

struct IdType {
  std::string_view name;
  int64_t bytes;
  int64_t (*load)(const char*);
};

template <typename T>
constexpr IdType MakeIdType(std::string_view name) {
  return {name, sizeof(T), [](const char* bytes) {
            T value;
            std::memcpy(&value, bytes, sizeof value);
            return static_cast<int64_t>(value);
          }};
}

constexpr std::array kIdTypes = {
    MakeIdType<int64_t>("I64"),  MakeIdType<uint64_t>("U64"), MakeIdType<int32_t>("I32"),
    MakeIdType<uint32_t>("U32"), MakeIdType<int16_t>("I16"),  MakeIdType<uint16_t>("U16"),
    MakeIdType<int8_t>("I8"),    MakeIdType<uint8_t>("U8"),   MakeIdType<uint8_t>("BOOL")};

// A tensor of integers in the file.
struct Column {
  std::vector<int64_t> Read(const DataFile& file, int64_t first, int64_t count) const {
    const std::string bytes = file.Read(offset + first * type.bytes, count * type.bytes);
    std::vector<int64_t> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = type.load(bytes.data() + i * type.bytes);
    return values;
  }

  IdType type;
  std::vector<int64_t> shape;
  int64_t offset;
};

class TensorHeader {
 public:
  explicit TensorHeader(const DataFile& file) : file_(file) {
    const int64_t bytes = file.size() < 8 ? -1 : kIdTypes[0].load(file.Read(0, 8).data());
    if (bytes < 0 || bytes > std::min(kMaxHeaderBytes, file.size() - 8)) throw Damaged();
    const std::string text = file.Read(8, bytes);
    if (NestsTooDeeply(text)) throw Damaged();
    entries_ = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!entries_.is_object()) throw Damaged();
    data_ = 8 + bytes;
  }

  std::optional<Column> Find(const std::string& name) const {
    if (!entries_.contains(name)) return std::nullopt;
    try {
      const nlohmann::json& entry = entries_[name];
      const std::string dtype = entry.at("dtype");
      const auto type = std::ranges::find(kIdTypes, dtype, &IdType::name);
      if (type == kIdTypes.end()) {
        throw Failure(file_.path(), ": `", name, "` is of type ", dtype.substr(0, 16),
                      ", expected integers of 8 to 64 bits");
      }
      const std::vector<int64_t> shape = WholeNumbers(entry.at("shape"));
      const std::vector<int64_t> offsets = WholeNumbers(entry.at("data_offsets"));
      if (offsets.size() != 2) throw Damaged();
      const int64_t begin = offsets[0];
      const int64_t end = offsets[1];
      int64_t bytes = type->bytes;
      for (const int64_t extent : shape) {
        if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) throw Damaged();
      }
      if (begin < 0 || end < begin || end > file_.size() - data_ || end - begin != bytes)
        throw Damaged();
      return Column{*type, shape, data_ + begin};
    } catch (const nlohmann::json::exception&) {
      throw Damaged();
    }
  }

 private:
  // nlohmann would cast any number to an integer, whether it fits or not.
  std::vector<int64_t> WholeNumbers(const nlohmann::json& list) const {
    for (const nlohmann::json& number : list) {
      if (!number.is_number_integer()) throw Damaged();
    }
    return list;
  }

  Failure Damaged() const {
    return Failure(file_.path(), ": not a safetensors file, or one that is damaged or cut short");
  }

  const DataFile& file_;
  nlohmann::json entries_;
  int64_t data_ = 0;  // Where the tensors begin.
};

Column FindIds(const TensorHeader& header, const std::string& path) {
  const std::optional<Column> ids = header.Find("input_ids");
  if (!ids) throw Failure(path, ": it has no tensor named `input_ids`");
  if (ids->shape.empty() || ids->shape.size() > 2) {
    throw Failure(path, ": `input_ids` has ", ids->shape.size(),
                  " axes, expected [rows, length] or [ids]");
  }
  if (ids->shape.front() == 0 || ids->shape.back() < 2) {
    throw Failure(path, ": `input_ids` needs at least one row, of at least 2 ids");
  }
  return *ids;
}

class IdSource : public Source {
 public:
  IdSource(const SourceOptions& options, const TensorHeader& header)
      : file_(options.file),
        vocabulary_(options.checkpoint.info().vocabulary),
        ids_(FindIds(header, file_.path())),
        labels_(FindBeside(header, "labels")),
        mask_(FindBeside(header, "attention_mask")),
        width_(ids_.shape.back()),
        length_(std::min(width_, flat() || options.length > 0 ? RowLength(options) : width_)),
        // A last piece of one id would have no target.
        pieces_((width_ + length_ - 2) / length_) {}

  Layout layout() const override {
    return {length_, (flat() ? 1 : ids_.shape.front()) * pieces_,
            std::clamp<int64_t>(kWindowIds / length_, 1, 4096)};
  }

  std::vector<Row> Read(std::span<const int64_t> blocks, std::optional<uint64_t> /*key*/) override {
    std::vector<Row> rows;
    for (const int64_t block : blocks) {
      const Document document = ReadPiece(block / pieces_, block % pieces_ * length_);
      rows.emplace_back().Append(document, 0, std::ssize(document.ids));
    }
    return rows;
  }

 private:
  bool flat() const { return ids_.shape.size() == 1; }

  std::optional<Column> FindBeside(const TensorHeader& header, const std::string& name) const {
    std::optional<Column> column = header.Find(name);
    if (!column || column->shape == ids_.shape) return column;
    throw Failure(file_.path(), ": `", name, "` does not have the shape of `input_ids`");
  }

  Document ReadPiece(int64_t row, int64_t start) const {
    const int64_t count = std::min(length_, width_ - start);
    const auto read = [&](const Column& column) {
      return column.Read(file_, row * width_ + start, count);
    };
    const std::vector<int64_t> ids = read(ids_);
    const std::vector<int64_t> labels = labels_ ? read(*labels_) : ids;
    const std::vector<int64_t> mask = mask_ ? read(*mask_) : std::vector<int64_t>();
    try {
      return DocumentOfIds(ids, labels, mask, vocabulary_);
    } catch (const Failure& failure) {
      throw Failure(file_.path(), ": ",
                    flat() ? Cat("ids ", start, " to ", start + count - 1) : Cat("row ", row), ": ",
                    failure.what());
    }
  }

  const DataFile& file_;
  int64_t vocabulary_;
  Column ids_;
  std::optional<Column> labels_;
  std::optional<Column> mask_;
  int64_t width_;  // Of a stored row. Flat ids are one.
  int64_t length_;
  int64_t pieces_;  // That a stored row is cut into.
};

}  // namespace

std::unique_ptr<Source> OpenIds(const SourceOptions& options) {
  return std::make_unique<IdSource>(options, TensorHeader(options.file));
}

}  // namespace moe::cli

#include "serialization/moe_reader.h"

#include <algorithm>
#include <cstring>

#include "serialization/catalogue_decoder.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_layout.h"
#include "serialization/payload.h"

namespace moe {
namespace {

// The first stage of verification. Afterwards the header's lengths can be followed.
StatusOr<MoeHeader> ReadHeader(std::span<const std::byte> file) {
  MOE_REQUIRE(kMoeMagic.starts_with(AsText(file).substr(0, kMoeMagic.size())),
              "is not a .moe file");
  MoeHeader header = {};
  if (file.size() < sizeof(header)) return Corrupt("is truncated: it ends within its header");
  std::memcpy(&header, file.data(), sizeof(header));
  if (header.version != kMoeVersion) {
    return Unsupported("has format version ", header.version, ", but this engine reads version ",
                       kMoeVersion);
  }
  if (file.size() != header.file_bytes) {
    return Corrupt(file.size() < header.file_bytes ? "is truncated" : "is too long", ": it has ",
                   file.size(), " bytes, and its header says ", header.file_bytes);
  }
  if (header.catalogue_bytes > kMaxCatalogueBytes ||
      DataSectionStart(static_cast<int64_t>(header.catalogue_bytes)) > std::ssize(file)) {
    return Corrupt("is damaged: its header gives a catalogue of ", header.catalogue_bytes,
                   " bytes, which passes the file's end or the limit of ",
                   ByteCount(kMaxCatalogueBytes));
  }
  return header;
}

}  // namespace

StatusOr<Checkpoint> ParseMoe(std::span<const std::byte> file, bool mapped) {
  MOE_ASSIGN_OR_RETURN(const MoeHeader header, ReadHeader(file));
  // A copy is aligned, and cannot change between its verification and its use.
  const auto stored = file.subspan(sizeof(header), header.catalogue_bytes);
  const std::vector<std::byte> catalogue(stored.begin(), stored.end());
  if (ChecksumOf(header, catalogue) != header.checksum) {
    return Corrupt("is damaged: its header and catalogue do not match their checksum");
  }
  const auto data = file.subspan(DataSectionStart(std::ssize(catalogue)));
  MOE_ASSIGN_OR_RETURN(Checkpoint checkpoint, DecodeCatalogue(catalogue, data, mapped));

  std::vector<Payload> cheap = PayloadsOf(checkpoint);
  std::erase_if(cheap, [](const Payload& payload) {
    return payload.tensor != nullptr && payload.size() > kSmallTensorBytes;
  });
  MOE_RETURN_IF_ERROR(StreamPayloads(cheap, {}, {}).status());
  return checkpoint;
}

Status VerifyHashes(const Checkpoint& checkpoint, const Progress& progress) {
  std::vector<Payload> hashed = PayloadsOf(checkpoint);
  std::erase_if(hashed, [](const Payload& payload) { return !payload.recorded_hash(); });
  return StreamPayloads(hashed, {}, progress).status();
}

}  // namespace moe

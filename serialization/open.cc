#include "serialization/open.h"

#include "serialization/file_kind.h"
#include "serialization/hub/folder.h"
#include "serialization/in_file.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_reader.h"

namespace moe {
namespace {

StatusOr<Checkpoint> OpenFile(const std::filesystem::path& path) {
  MOE_ASSIGN_OR_RETURN(MappedFile file, MapFile(path));
  const FileKind kind = KindOf(file.bytes);
  MOE_REQUIRE(kind != FileKind::kSafetensors && kind != FileKind::kJson, "is ", Describe(kind),
              ", not a whole model; name the folder that holds config.json and the weights");
  MOE_REQUIRE(kind == FileKind::kMoe, "is ", Describe(kind),
              ", expected a .moe file or a Hugging Face folder");
  MOE_ASSIGN_OR_RETURN(Checkpoint checkpoint, ParseMoe(file.bytes, /*mapped=*/true));
  checkpoint.storage.push_back(std::move(file.storage));
  return checkpoint;
}

}  // namespace

StatusOr<Checkpoint> OpenCheckpoint(const std::filesystem::path& path) {
  std::error_code ignored;  // OpenFile meets the same error, and reports it.
  if (std::filesystem::is_directory(path, ignored)) return hub::OpenFolder(path);
  return InFile(path, OpenFile(path));
}

}  // namespace moe

#include "serialization/hub/new_model.h"

#include <algorithm>
#include <iterator>

#include "serialization/hub/byte_tokenizer.h"
#include "serialization/hub/folder.h"
#include "serialization/in_file.h"
#include "serialization/initial_weights.h"
#include "serialization/listing.h"

namespace moe::hub {
namespace {

void ZeroRow(StoredTensor& matrix, int64_t row, int64_t columns) {
  const int64_t end = (row + 1) * columns;
  StoredTensor edited = matrix.Part(0, row * columns);
  for (const StoredTensor& part :
       {NormalTensor(0, "", columns, 0, 0), matrix.Part(end, matrix.elements() - end)}) {
    std::ranges::copy(part.pieces, std::back_inserter(edited.pieces));
  }
  matrix = std::move(edited);
}

StatusOr<Checkpoint> DrawModel(const ModelSpec& spec, std::string_view config_json, uint64_t seed) {
  MOE_ASSIGN_OR_RETURN(const Config config, Config::Parse(config_json));

  // A checkpoint runs with any, but transformers draws no model whose padding token is not in it.
  config.Int("pad_token_id", 0, -spec.decoder.vocabulary, spec.decoder.vocabulary - 1);
  const double deviation = config.Positive("initializer_range", kDefaultDeviation);
  MOE_RETURN_IF_ERROR(config.status());

  MOE_ASSIGN_OR_RETURN(Checkpoint checkpoint, BuildWithoutWeights(spec));
  InitialiseMissing(checkpoint, seed, deviation);
  if (spec.padding_token >= 0) {
    ZeroRow(checkpoint.tensors.at("embedding"), spec.padding_token, spec.decoder.hidden);
  }
  return checkpoint;
}

}  // namespace

StatusOr<Checkpoint> NewModel(const std::filesystem::path& path, uint64_t seed) {
  std::error_code ignored;  // Reading it meets the same error, and reports it.
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  const std::filesystem::path config = is_folder ? WithoutFinalSlash(path) / kConfigFile : path;
  MOE_ASSIGN_OR_RETURN(Description description, ReadDescription(config));
  auto& [spec, files] = description;
  MOE_ASSIGN_OR_RETURN(Checkpoint checkpoint,
                       InFile(config, DrawModel(spec, files.at(kConfigFile), seed)));
  for (auto& [name, text] : files) KeepBlob(checkpoint, name, std::move(text));
  // Saving checks this too, but by then the model has been trained.
  MOE_RETURN_IF_ERROR(CheckTokenizerFiles(checkpoint));
  AddByteTokenizer(checkpoint, spec.decoder.vocabulary);
  return checkpoint;
}

}  // namespace moe::hub

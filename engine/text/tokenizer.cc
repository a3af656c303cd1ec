#include "engine/text/tokenizer.h"

#include <new>

#include "engine/text/pipeline.h"
#include "serialization/json.h"

namespace moe {

StatusOr<Tokenizer> Tokenizer::FromJson(std::string_view tokenizer_json) try {
  const StatusOr<text::Json> file = ParseJson(tokenizer_json);
  StatusOr<text::Pipeline> pipeline = file.ok() ? text::Pipeline::FromJson(*file) : file.status();
  if (!pipeline.ok()) return Within("tokenizer.json", pipeline.status());
  return Tokenizer(std::make_shared<const text::Pipeline>(*std::move(pipeline)));
} catch (const std::bad_alloc&) {
  return OutOfMemory("not enough memory to load tokenizer.json");
}

StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                 EncodeOptions options) const {
  const text::Passage passage = {text,
                                 options.parse_special ? text::Trust::kFull : text::Trust::kMarkup};
  MOE_ASSIGN_OR_RETURN(std::vector<int32_t> ids, pipeline_->Encode({&passage, 1}));
  if (options.add_special) {
    const auto& [before, after] = pipeline_->post_processor;
    ids.insert(ids.begin(), before.begin(), before.end());
    ids.insert(ids.end(), after.begin(), after.end());
  }
  return ids;
}

std::optional<int32_t> Tokenizer::Find(std::string_view token) const {
  if (const auto* added = pipeline_->added_tokens.WithContent(token)) return added->id;
  return pipeline_->model.vocabulary().Find(token);
}

int32_t Tokenizer::size() const { return pipeline_->id_bound(); }

}  // namespace moe

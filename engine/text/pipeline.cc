#include "engine/text/pipeline.h"

#include <algorithm>
#include <new>
#include <utility>

#include "engine/text/bounds.h"
#include "engine/text/utf8.h"

namespace moe::text {
namespace {

// A text that remembers the trust of each of its passages.
class JoinedText {
 public:
  void Append(std::string_view text, Trust trust) {
    if (text.empty()) return;
    text_ += text;
    if (parts_.empty() || parts_.back().trust != trust) parts_.push_back({.trust = trust});
    parts_.back().end = text_.size();
  }

  std::string_view text() const { return text_; }

  // Visits the passages in a range of bytes, cut to fit it.
  template <typename Visit>
  void ForEachPassage(size_t begin, size_t end, Visit visit) const {
    for (auto part = std::ranges::upper_bound(parts_, begin, {}, &Part::end); begin < end; ++part) {
      visit(Passage{text().substr(begin, std::min(end, part->end) - begin), part->trust});
      begin = part->end;
    }
  }

 private:
  struct Part {
    size_t end;
    Trust trust;
  };

  std::string text_;
  std::vector<Part> parts_;
};

// One call of Encode. Added tokens are found twice: in the raw text, and then in the normalized
// form of each gap between those. What is left is cut into words for the model.
class Encoder {
 public:
  Encoder(const Pipeline& pipeline, const std::set<std::string>& markup,
          std::span<const int32_t> controls)
      : pipeline_(pipeline), markup_(markup), controls_(controls) {}

  StatusOr<std::vector<int32_t>> Run(const JoinedText& raw) && {
    MOE_RETURN_IF_ERROR(EmitAddedTokens(raw, false, [&](size_t begin, size_t end) {
      return EmitNormalized(Normalize(raw, begin, end), begin == 0);
    }));
    return std::move(ids_);
  }

 private:
  // Passage by passage, so that a message's combining mark cannot alter the markup before it.
  JoinedText Normalize(const JoinedText& raw, size_t begin, size_t end) const {
    JoinedText normalized;
    raw.ForEachPassage(begin, end, [&](Passage passage) {
      const bool continues = !normalized.text().empty();
      normalized.Append(pipeline_.normalizer.Apply(passage.text, continues), passage.trust);
    });
    return normalized;
  }

  Status EmitNormalized(const JoinedText& normalized, bool at_start) {
    return EmitAddedTokens(normalized, true, [&](size_t begin, size_t end) {
      return pipeline_.pre_tokenizer.ForEachWord(
          normalized.text().substr(begin, end - begin), at_start && begin == 0, pattern_scratch_,
          [&](std::string_view word) { pipeline_.model.Encode(word, model_scratch_, ids_); });
    });
  }

  Status EmitAddedTokens(const JoinedText& joined, bool normalized,
                         absl::FunctionRef<Status(size_t begin, size_t end)> emit_gap) {
    const auto admits = [&](const AddedToken& token, size_t begin, size_t end) {
      Trust trust = Trust::kFull;
      joined.ForEachPassage(begin, end, [&](Passage part) { trust = std::min(trust, part.trust); });
      if (token.special || std::ranges::count(controls_, token.id) > 0)
        return trust == Trust::kFull;
      return trust >= Trust::kMarkup || !markup_.contains(token.content);
    };
    size_t done = 0;
    for (const auto& match : pipeline_.added_tokens.FindAll(joined.text(), normalized, admits)) {
      if (done < match.begin) MOE_RETURN_IF_ERROR(emit_gap(done, match.begin));
      ids_.push_back(match.id);
      done = match.end;
    }
    return done < joined.text().size() ? emit_gap(done, joined.text().size()) : OkStatus();
  }

  const Pipeline& pipeline_;
  const std::set<std::string>& markup_;
  std::span<const int32_t> controls_;
  Pattern::Scratch pattern_scratch_;
  Bpe::Scratch model_scratch_;
  std::vector<int32_t> ids_;
};

template <typename Stage, typename... Context>
Status ReadStage(const Json& file, std::string_view key, Stage& stage, const Context&... context) {
  StatusOr<Stage> result = Stage::FromJson(Field(file, key), context...);
  if (!result.ok()) return Within(key, result.status());
  stage = *std::move(result);
  return OkStatus();
}

}  // namespace

StatusOr<Pipeline> Pipeline::FromJson(const Json& file) {
  Pipeline p;
  MOE_RETURN_IF_ERROR(ReadStage(file, "normalizer", p.normalizer));
  MOE_RETURN_IF_ERROR(ReadStage(file, "pre_tokenizer", p.pre_tokenizer));
  MOE_RETURN_IF_ERROR(ReadStage(file, "model", p.model, p.pre_tokenizer.byte_level()));
  MOE_RETURN_IF_ERROR(
      ReadStage(file, "added_tokens", p.added_tokens, p.model.vocabulary(), p.normalizer));
  MOE_RETURN_IF_ERROR(ReadStage(file, "post_processor", p.post_processor, p.id_bound()));
  MOE_RETURN_IF_ERROR(ReadStage(file, "decoder", p.decoder));
  return p;
}

StatusOr<std::vector<int32_t>> Pipeline::Encode(std::span<const Passage> passages,
                                                const std::set<std::string>& markup,
                                                std::span<const int32_t> controls) const try {
  JoinedText raw;
  for (const Passage& passage : passages) {
    MOE_REQUIRE(raw.text().size() + passage.text.size() <= kMaxTextBytes,
                "the text is longer than ", ByteCount(kMaxTextBytes), "; encode it in parts");
    MOE_RETURN_IF_ERROR(CheckUtf8(passage.text));
    raw.Append(passage.text, passage.trust);
  }
  return Encoder(*this, markup, controls).Run(raw);
} catch (const std::bad_alloc&) {
  return OutOfMemory("not enough memory to tokenize the text");
}

std::string_view Pipeline::VisibleSpelling(int32_t id) const {
  const AddedToken* token = added_tokens.WithId(id);
  if (token == nullptr) return model.vocabulary().Spelling(id);
  // The library knows a special token by its spelling, and so shows one that normalizing changed.
  if (token->special && token->spelling == token->content) return {};
  return token->spelling;
}

int32_t Pipeline::id_bound() const {
  return std::max(model.vocabulary().id_bound(), added_tokens.id_bound());
}

}  // namespace moe::text

#pragma once

// The JSON that the server writes, in OpenAI's shapes.

#include <cstdint>
#include <span>
#include <string>

#include "serve/api_error.h"
#include "serve/choice.h"
#include "serve/request.h"
#include "serve/served_model.h"

namespace moe::serve {

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t completion_tokens = 0;
};

// The bodies of one answer, which share its id and time.
class AnswerBodies {
 public:
  AnswerBodies(const Request& request, std::string model);

  std::string Whole(std::span<const Piece> choices, const Usage& usage) const;
  // A chat's choice opens with a chunk for an empty piece, which names the role.
  std::string Chunk(int64_t index, const Piece& piece) const;
  std::string UsageChunk(const Usage& usage) const;

 private:
  bool chat_;
  bool logprobs_;
  bool stream_;
  bool include_usage_;
  std::string head_;  // The fields that all have, as an object that is still open.
};

std::string ErrorBody(const ApiError& error);
std::string ModelBody(const ServedModel& model, int64_t created);
std::string ModelListBody(const ServedModel& model, int64_t created);

}  // namespace moe::serve

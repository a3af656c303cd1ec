#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "serve/job.h"
#include "serve/request.h"

namespace moe::serve {

// The model as the clients' threads see it. Immutable.
struct ServedModel {
  std::string name;
  std::string alias;  // Accepted too, but not listed.
  Tokenizer tokenizer;
  CheckpointInfo info;
  int64_t context = 0;

  // Throws an ApiError with status 404 unless it is this model's name.
  void CheckName(const std::string& given) const;
  // A job for each choice, those of one prompt together. Throws an ApiError if the request does not
  // suit the model, or has more than `most` choices.
  std::vector<Job> JobsFor(const Request& request, int64_t most) const;
};

// From the system's generator.
uint64_t RandomWord();

}  // namespace moe::serve

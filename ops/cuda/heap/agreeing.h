#pragma once

#include <array>
#include <vector>

#include "ops/cuda/heap/symmetric_heap.h"

namespace moe::cuda {

// Collective. Every rank's value in order, or on all ranks the error of the first that had one.
template <typename T>
StatusOr<std::vector<T>> GatherOrFail(const HeapRanks& ranks, std::string_view what,
                                      const StatusOr<T>& mine) {
  struct Answer {
    T value;
    absl::StatusCode code;
    std::array<char, 252> message;
  };
  Answer own = {mine.value_or(T{}), mine.status().code(), {}};
  mine.status().message().copy(own.message.data(), own.message.size() - 1);
  std::vector<Answer> all(ranks.size);
  MOE_RETURN_IF_ERROR(ranks.all_gather(what, std::as_bytes(std::span(&own, 1)),
                                       std::as_writable_bytes(std::span(all))));
  std::vector<T> values;
  for (const Answer& answer : all) {
    if (answer.code != absl::StatusCode::kOk) {
      return Status(answer.code,
                    Cat(what, " on rank ", values.size(), ": ", answer.message.data()));
    }
    values.push_back(answer.value);
  }
  return values;
}

// Collective. The same without a value.
inline Status AllSucceed(const HeapRanks& ranks, std::string_view what, const Status& mine) {
  return GatherOrFail(ranks, what, mine.ok() ? StatusOr<int>(0) : mine).status();
}

}  // namespace moe::cuda

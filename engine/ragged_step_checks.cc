#include <limits>

#include "engine/lent_memory.h"
#include "engine/stepper.h"
#include "ops/defs/paging.h"

namespace moe {
namespace {

Status CheckTensor(const RaggedStep& step, std::string_view name, const Tensor& tensor, DType dtype,
                   const Dims& dims) {
  MOE_REQUIRE(tensor.dtype == dtype && tensor.dims == dims, name, " is ", tensor.dtype, tensor.dims,
              ", expected ", dtype, dims);
  MOE_REQUIRE(reinterpret_cast<uintptr_t>(tensor.data) % kVectorBytes == 0, name,
              " needs data that is aligned to ", kVectorBytes, " bytes");
  MOE_REQUIRE(!Intersect(BytesOf(tensor), step.workspace), "the workspace overlaps ", name);
  return OkStatus();
}

Status CheckShapes(const ServingProgram& program, const RaggedStep& step) {
  const ContextOptions& limits = program.options;
  const int64_t sequences = step.new_tokens.dims[0];
  const int64_t outputs = step.output_rows.dims[0];
  MOE_REQUIRE(sequences <= limits.max_sequences, "the step has ", sequences,
              " sequences, but max_sequences is ", limits.max_sequences);
  MOE_REQUIRE(outputs <= limits.chunk_logits, "the step wants ", outputs,
              " rows of logits, but max_logits is ", limits.chunk_logits);
  MOE_RETURN_IF_ERROR(
      CheckTensor(step, "input_ids", step.input_ids, DType::kI32, {step.input_ids.dims[0]}));
  MOE_RETURN_IF_ERROR(CheckTensor(step, "new_tokens", step.new_tokens, DType::kI32, {sequences}));
  MOE_RETURN_IF_ERROR(CheckTensor(step, "lengths", step.lengths, DType::kI32, {sequences}));
  MOE_RETURN_IF_ERROR(CheckTensor(step, "page_table", step.page_table, DType::kI32,
                                  {sequences, step.page_table.dims[1]}));
  MOE_REQUIRE(step.page_table.dims.Count() <= std::numeric_limits<int32_t>::max(),
              "page_table has more than 2^31 entries");
  MOE_RETURN_IF_ERROR(CheckTensor(step, "output_rows", step.output_rows, DType::kI32, {outputs}));
  MOE_RETURN_IF_ERROR(
      CheckTensor(step, "logits", step.logits, DType::kF32, {outputs, program.info.vocabulary}));
  MOE_REQUIRE(step.load.present() == limits.count_load,
              limits.count_load ? "load is missing"
                                : "the stepper was not made to count the experts' load");
  if (limits.count_load) {
    MOE_RETURN_IF_ERROR(CheckTensor(step, "load", step.load, DType::kI64,
                                    {program.info.moe_layers, program.info.experts}));
  }
  const std::vector<ValueId>& caches = program.values.caches;
  MOE_REQUIRE(step.caches.size() == caches.size(), "the step has ", step.caches.size(),
              " caches, expected ", caches.size());
  for (size_t i = 0; i < caches.size(); ++i) {
    const TensorType& type = program.graph.values[caches[i]].type;
    Dims dims = type.dims;
    dims[0] = std::max<int64_t>(step.caches.front().dims[0], 1);
    MOE_RETURN_IF_ERROR(
        CheckTensor(step, program.graph.values[caches[i]].name, step.caches[i], type.dtype, dims));
    for (size_t earlier = 0; earlier < i; ++earlier) {
      MOE_REQUIRE(!Intersect(BytesOf(step.caches[i]), BytesOf(step.caches[earlier])), "caches ",
                  earlier, " and ", i, " overlap");
    }
  }
  return OkStatus();
}

Status CheckRange(std::string_view what, std::span<const int32_t> indices, int64_t limit) {
  for (const int32_t index : indices) {
    MOE_REQUIRE(index >= 0 && index < limit, what, " ", index, " is out of range, expected 0 to ",
                limit - 1);
  }
  return OkStatus();
}

// A page that a sequence writes into must be listed only there. `lists` has a byte for each page.
Status CheckWrittenPages(const RaggedStep& step, std::span<uint8_t> lists) {
  const int64_t width = step.page_table.dims[1];
  const auto pages_of = [&](int64_t s, bool written) {
    const int64_t added = step.new_tokens.as<int32_t>()[s];
    const int64_t length = added > 0 ? step.lengths.as<int32_t>()[s] : 0;
    const std::span all(step.page_table.as<int32_t>() + s * width, CeilDiv(length, kPageTokens));
    return all.subspan(written ? (length - added) / kPageTokens : 0);
  };
  const int64_t sequences = step.new_tokens.dims[0];
  for (int64_t s = 0; s < sequences; ++s) {
    for (const int32_t page : pages_of(s, /*written=*/false))
      lists[page] = lists[page] == 0 ? 1 : 2;
  }
  for (int64_t s = 0; s < sequences; ++s) {
    for (const int32_t page : pages_of(s, /*written=*/true)) {
      MOE_REQUIRE(lists[page] == 1, "sequence ", s, " writes into page ", page,
                  ", which page_table lists more than once");
    }
  }
  return OkStatus();
}

Status CheckContents(const ServingProgram& program, const RaggedStep& step) {
  const int64_t width = step.page_table.dims[1];
  int64_t tokens = 0;
  for (int64_t s = 0; s < step.new_tokens.dims[0]; ++s) {
    const int32_t added = step.new_tokens.as<int32_t>()[s];
    const int32_t length = step.lengths.as<int32_t>()[s];
    if (added == 0) continue;
    MOE_REQUIRE(added > 0 && added <= length, "sequence ", s, " has ", added,
                " new tokens and a length of ", length);
    MOE_REQUIRE(!step.decode || (added == 1 && tokens == s),
                "MOE_ONE_TOKEN_EACH needs new_tokens to be ones, and then zeros");
    MOE_REQUIRE(length <= program.info.context_length, "a sequence of ", length,
                " tokens is past the context length of ", program.info.context_length);
    const int64_t pages = CeilDiv(int64_t{length}, kPageTokens);
    MOE_REQUIRE(pages <= width, "sequence ", s, " needs ", pages, " pages, but page_table has ",
                width, " columns");
    const std::span listed(step.page_table.as<int32_t>() + s * width, pages);
    if (!step.caches.empty())
      MOE_RETURN_IF_ERROR(CheckRange("page", listed, step.caches.front().dims[0]));
    tokens += added;
  }
  if (!step.caches.empty()) {
    // It grows only with a thread's first step on a cache of that size.
    thread_local std::vector<uint8_t> lists;
    lists.assign(step.caches.front().dims[0], 0);
    MOE_RETURN_IF_ERROR(CheckWrittenPages(step, lists));
  }
  const int64_t rows = step.input_ids.dims[0];
  MOE_REQUIRE(tokens <= rows, "new_tokens adds up to ", tokens, ", but input_ids has ", rows);
  MOE_RETURN_IF_ERROR(CheckRange("token id", std::span(step.input_ids.as<int32_t>(), tokens),
                                 program.info.vocabulary));
  return CheckRange("output row",
                    std::span(step.output_rows.as<int32_t>(), step.output_rows.dims[0]), rows);
}

}  // namespace

Status CheckRaggedStep(const ServingProgram& program, const RaggedStep& step, bool contents) {
  MOE_RETURN_IF_ERROR(CheckShapes(program, step));
  return contents ? CheckContents(program, step) : OkStatus();
}

}  // namespace moe

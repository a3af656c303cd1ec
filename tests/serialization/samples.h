#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "serialization/checkpoint.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace moe::test {

// A one-layer language model that uses every logical op and every type of attribute. Its tensors
// take the float types in turn, and element i of each is SampleElement(i).
Checkpoint SampleCheckpoint();
inline float SampleElement(int64_t index) { return static_cast<float>(index % 11) * 0.25F - 1; }

// Adds the moments m and v of those parameters. Element i is i in m, and -i in v.
Checkpoint WithMoments(Checkpoint checkpoint, const std::vector<std::string>& parameters);

// `values` as a piece of that type, which `owner` keeps alive.
Piece MakePiece(const std::vector<float>& values, DType dtype, Checkpoint& owner);
std::vector<float> FloatsOf(const StoredTensor& tensor);

// Expects equal graphs, metadata and elements. Blobs and stored types may differ.
void ExpectSameModel(const Checkpoint& actual, const Checkpoint& expected);

// The given attribute of each node of that op.
std::vector<Attribute> AttributesOf(const Graph& graph, std::string_view op, std::string_view name);

// The names in a folder, in order.
std::vector<std::string> Listing(const std::filesystem::path& folder);

// An error that a user can be shown: no fault of ours, and one short line of text.
testing::AssertionResult IsClearError(const Status& status);

}  // namespace moe::test

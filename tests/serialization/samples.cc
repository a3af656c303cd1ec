#include "tests/serialization/samples.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "graph/layers/decoder.h"
#include "graph/text_form.h"

namespace moe::test {

Checkpoint SampleCheckpoint() {
  const DecoderLayerConfig layer = {
      .attention = {.heads = 2,
                    .kv_heads = 1,
                    .head_size = 4,
                    .qkv_bias = true,
                    .qk_norm = QkNorm::kEachHead,
                    .clip = 2.5,
                    .window = 7},
      .moe = {.experts = 3, .top_k = 2, .width = 5, .shared_width = 2, .shared_gate = true}};
  Checkpoint sample;
  sample.graph = Must(BuildDecoder({.vocabulary = 9, .hidden = 6, .layers = {layer}}));
  constexpr std::array kTypes = {DType::kF32, DType::kBF16, DType::kF16};
  for (const ValueId id : sample.graph.WithRole(Role::kParameter)) {
    const Value& parameter = sample.graph.values[id];
    std::vector<float> elements(parameter.type.dims.Count());
    for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = SampleElement(i);
    const DType dtype = kTypes[sample.tensors.size() % kTypes.size()];
    sample.tensors[parameter.name].pieces = {MakePiece(elements, dtype, sample)};
  }
  sample.blobs = {{"chat_template.jinja", {"{{ messages }}"}}, {"empty", {}}};
  sample.metadata = {{"family", std::string("sample")},
                     {"context_length", int64_t{64}},
                     {"stop_tokens", std::vector<int64_t>{2, 8}},
                     {"trained", false},
                     {"loss", 1.5}};
  return sample;
}

Checkpoint WithMoments(Checkpoint checkpoint, const std::vector<std::string>& parameters) {
  for (const std::string& name : parameters) {
    std::vector<float> elements(checkpoint.tensors.at(name).elements());
    std::iota(elements.begin(), elements.end(), 0.0F);
    checkpoint.state["m/" + name].pieces = {MakePiece(elements, DType::kF32, checkpoint)};
    for (float& element : elements) element = -element;
    checkpoint.state["v/" + name].pieces = {MakePiece(elements, DType::kF32, checkpoint)};
  }
  return checkpoint;
}

Piece MakePiece(const std::vector<float>& values, DType dtype, Checkpoint& owner) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(values.size() * SizeOf(dtype));
  Convert(DType::kF32, values.data(), dtype, bytes->data(), std::ssize(values));
  owner.storage.push_back(bytes);
  return {dtype, *bytes};
}

std::vector<float> FloatsOf(const StoredTensor& tensor) {
  std::vector<float> values(tensor.elements());
  auto* next = reinterpret_cast<std::byte*>(values.data());
  Must(tensor.Read(DType::kF32, [&](std::span<const std::byte> chunk) {
    next = std::ranges::copy(chunk, next).out;
    return OkStatus();
  }));
  return values;
}

void ExpectSameModel(const Checkpoint& actual, const Checkpoint& expected) {
  EXPECT_EQ(ToText(actual.graph), ToText(expected.graph));
  ASSERT_EQ(actual.graph.nodes.size(), expected.graph.nodes.size());
  for (size_t i = 0; i < expected.graph.nodes.size(); ++i) {
    EXPECT_TRUE(actual.graph.nodes[i].attributes == expected.graph.nodes[i].attributes) << i;
  }
  EXPECT_TRUE(actual.metadata == expected.metadata);
  ASSERT_EQ(actual.tensors.size(), expected.tensors.size());
  for (const auto& [name, tensor] : expected.tensors) {
    EXPECT_TRUE(FloatsOf(actual.tensors.at(name)) == FloatsOf(tensor)) << name;
  }
}

std::vector<Attribute> AttributesOf(const Graph& graph, std::string_view op,
                                    std::string_view name) {
  std::vector<Attribute> values;
  for (const Node& node : graph.nodes) {
    if (node.Is(op)) values.push_back(node.attributes.find(name)->second);
  }
  return values;
}

std::vector<std::string> Listing(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

testing::AssertionResult IsClearError(const Status& status) {
  const std::string message(status.message());
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
  if (message.empty() || message.size() > 2000 || absl::IsInternal(status) ||
      std::ranges::any_of(message, is_control)) {
    return testing::AssertionFailure() << "the status is " << status;
  }
  return testing::AssertionSuccess();
}

}  // namespace moe::test

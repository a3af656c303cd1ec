#pragma once

#include <cmath>
#include <cstring>
#include <filesystem>

#include "engine/run_graph.h"
#include "serialization/open.h"
#include "serialization/safetensors.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/relative_error.h"
#include "tests/support/status.h"

namespace moe::test {

template <typename T>
std::vector<T> ElementsOf(std::span<const std::byte> bytes) {
  std::vector<T> elements(bytes.size() / sizeof(T));
  std::memcpy(elements.data(), bytes.data(), bytes.size());
  return elements;
}

// A random checkpoint with what transformers computed from it (tests/fixtures/models/make.py).
struct FixtureModel {
  explicit FixtureModel(const std::filesystem::path& folder)
      : checkpoint(std::make_shared<Checkpoint>(Must(OpenCheckpoint(folder)))) {
    const Safetensors file = Must(ReadSafetensors(folder / "expected.safetensors"));
    std::map<std::string, NamedTensor> expected;
    for (const NamedTensor& tensor : file.tensors) expected.emplace(tensor.name, tensor);
    dims = expected.at("input_ids").dims;
    ids = ElementsOf<int32_t>(expected.at("input_ids").bytes);
    logits = ElementsOf<float>(expected.at("logits").bytes);
    greedy = ElementsOf<int32_t>(expected.at("greedy").bytes);
    bf16_error = ElementsOf<float>(expected.at("bf16_error").bytes).at(0);

    std::vector<std::vector<int32_t>> layers;
    while (expected.contains(Cat("routing.", layers.size()))) {
      layers.push_back(ElementsOf<int32_t>(expected.at(Cat("routing.", layers.size())).bytes));
    }
    for (size_t token = 0; token < ids.size(); ++token) {
      for (const std::vector<int32_t>& layer : layers) {
        const size_t top_k = layer.size() / ids.size();
        routing.insert(routing.end(), &layer[token * top_k], layer.data() + (token + 1) * top_k);
      }
    }
  }

  std::shared_ptr<const Model> Load(const TargetOptions& options) const {
    return Must(Model::Load(checkpoint, Must(Target::Open(options))));
  }

  int64_t length() const { return dims[1]; }
  // The share of `all`, which has an equal part for each token, for `count` tokens of a sequence.
  template <typename T>
  std::span<const T> Part(const std::vector<T>& all, int64_t sequence, int64_t first,
                          int64_t count) const {
    const size_t each = all.size() / ids.size();
    return std::span(all).subspan((sequence * length() + first) * each, count * each);
  }

  std::shared_ptr<const Checkpoint> checkpoint;
  Dims dims;  // [batch, length]
  std::vector<int32_t> ids;
  std::vector<float> logits;
  std::vector<int32_t> routing;  // [batch, length, layers, top_k]
  std::vector<int32_t> greedy;
  float bf16_error = 0;
};

// A test that runs on "cpu" and on "cuda".
class OnEachDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { MOE_OPEN_DEVICE_OR_SKIP(const auto device, GetParam()); }
};

}  // namespace moe::test

#define MOE_RUN_ON_EACH_DEVICE(suite)                                        \
  INSTANTIATE_TEST_SUITE_P(Devices, suite, ::testing::Values("cpu", "cuda"), \
                           [](const auto& named) { return named.param; })

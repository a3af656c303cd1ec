#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "ops/select/probe/case.h"

namespace moe::conformance {

// Cases are made of the same parts as the probes' samples.
using namespace probe;  // NOLINT(google-build-using-namespace)

// What the cases of one op are handed to. They are made one at a time, since some are large.
struct Suite {
  std::function<void(const Case&)> run;
  // Whether to add the cases that are too slow for a small machine.
  bool large = false;
  Random random;
};

using CaseList = std::map<std::string_view, void (*)(Suite&)>;

// The cases of each op, by topic.
CaseList AttentionCases();
CaseList AttentionGradientCases();
CaseList DecoderGradientCases();
CaseList ExpertBiasCases();
CaseList Fp8ProductCases();
CaseList Fp8QuantiserCases();
CaseList GradientCases();
CaseList LatentCases();
CaseList MatmulCases();
CaseList PackedCases();
CaseList ProductCases();
CaseList RankCases();
CaseList RoutingCases();
CaseList RowCases();
CaseList SampleCases();
CaseList TeamCases();
CaseList TensorCases();
CaseList TrainingCases();

}  // namespace moe::conformance

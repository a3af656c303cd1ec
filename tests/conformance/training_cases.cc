#include "tests/conformance/case.h"

namespace moe::conformance {

CaseList TrainingCases() { return {}; }

}  // namespace moe::conformance

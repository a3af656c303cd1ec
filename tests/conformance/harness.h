#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ops/device/device.h"
#include "ops/select/kernel_table.h"
#include "ops/select/probe/trial.h"
#include "tests/conformance/case.h"

namespace moe::conformance {

// A variant under test.
struct Subject {
  Device* device;
  const Variant* variant;
  // Spared the heavy cases.
  bool slow = false;
  // Must give the very bits of the subject before it.
  bool twin = false;
  // One of the variant's tiles, which meets the cases in one fit only.
  std::string_view tile;
};

// Runs the cases of one op on some variants, in every precision and fit, against the reference.
class Harness {
 public:
  using Report = std::function<void(const std::string& fault)>;

  Harness(const OpDef& op, std::vector<Subject> subjects, Report report);

  // Throws when a device has failed for good, since nothing after that would mean anything.
  void Run(const Case& test);
  // Reports each subject that no case has reached.
  void Finish();

 private:
  void RunIn(Precision precision, const Case& test, bool (*takes_part)(const DeviceInfo&));
  Results Reference(const Case& test, Precision precision);
  Stream& StreamOf(Device& device);

  const OpDef& op_;
  std::vector<Subject> subjects_;
  std::vector<int> trials_;  // Of each subject.
  Report report_;
  std::unique_ptr<Device> cpu_;
  std::map<Device*, std::unique_ptr<Stream>> streams_;
  // A byte on each stream. A GPU's pool that fell empty would be unmapped after every trial.
  std::vector<Buffer> anchors_;
};

}  // namespace moe::conformance

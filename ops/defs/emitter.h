#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/base/attributes.h"
#include "ops/base/shape.h"

namespace moe {

// What OpDef::gradient writes through, so that an op's definition need not know of graphs. The
// first error sticks and ends the pass, so a gradient reads as a plain list of calls.
class Emitter {
 public:
  using Id = int32_t;
  // An operand that is left out, or a gradient that is zero.
  static constexpr Id kNone = -1;

  // One use of an op in the forward pass. A value of it that a gradient reads is kept until then.
  struct Use {
    std::vector<Id> inputs;
    std::vector<Id> outputs;
    Attributes attributes;
  };

  virtual ~Emitter() = default;

  // The use to differentiate. At least one of its results has a gradient.
  virtual const Use& forward() const = 0;
  // The use that computes `value`, if it is one of `op`. With it a gradient can take several ops as
  // a unit: it contributes to the unit's operands, and the values in between get nothing.
  virtual std::optional<Use> Producer(Id value, std::string_view op) const = 0;
  // Of a value of the forward pass, which asking does not keep. An open axis counts one token.
  virtual TensorType TypeOf(Id value) const = 0;
  Dims DimsOf(Id value) const { return TypeOf(value).dims; }
  enum class Origin { kInput, kParameter, kComputed };
  virtual Origin OriginOf(Id value) const = 0;

  // Of a result of the forward use.
  virtual Id GradientOf(Id result) const = 0;
  // False where nothing would come of a gradient: for integers, frozen parameters and kNone.
  virtual bool Wants(Id value) const = 0;
  // Adds `gradient` to that of `value`, if it is wanted.
  virtual void Contribute(Id value, Id gradient) = 0;

  // Adds a use of `op`, and returns all of its results.
  virtual std::vector<Id> ApplyAll(std::string_view op, std::vector<Id> inputs,
                                   Attributes attributes) = 0;
  // Likewise, and returns its only result.
  Id Apply(std::string_view op, std::vector<Id> inputs, Attributes attributes = {}) {
    return ApplyAll(op, std::move(inputs), std::move(attributes)).front();
  }
};

}  // namespace moe

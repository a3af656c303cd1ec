#pragma once

// The settings of swiglu, for host and device code alike:
//   (clamp(up, -limit, limit) + shift) * g * sigmoid(slope * g), where g = min(gate, limit).

#include "ops/base/arithmetic.h"

namespace moe {

struct Glu {
  float limit = 0;  // 0 for none.
  float slope = 1;  // More than 0.
  float shift = 0;

  MOE_HOST_DEVICE bool plain() const { return limit == 0 && slope == 1 && shift == 0; }

  // The result is silu(Gate(gate)) * Up(up), so a kernel's own SwiGLU serves. A NaN stays one.
  MOE_HOST_DEVICE float Gate(float gate) const { return slope * (Exceeds(gate) ? limit : gate); }
  MOE_HOST_DEVICE float Up(float up) const {
    const float below = Exceeds(up) ? limit : up;
    return ((Exceeds(-up) ? -limit : below) + shift) * (1 / slope);
  }

  // Their derivatives. As in PyTorch, a value at the limit still has one.
  MOE_HOST_DEVICE float GateDerivative(float gate) const { return Exceeds(gate) ? 0 : slope; }
  MOE_HOST_DEVICE float UpDerivative(float up) const {
    return Exceeds(up) || Exceeds(-up) ? 0 : 1 / slope;
  }

  MOE_HOST_DEVICE bool Exceeds(float value) const { return limit > 0 && value > limit; }
};

class Attributes;
Glu GluOf(const Attributes& attributes);

}  // namespace moe

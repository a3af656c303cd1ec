#pragma once

// The settings of the route op, for host and device code alike.

namespace moe {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxTopK = 32;
inline constexpr int kMaxExpertGroups = 32;
// Added to the sum that renormalisation divides by, so that all-zero scores give zeros.
inline constexpr float kRenormaliseEpsilon = 1e-20F;

struct RouteOptions {
  int top_k = 1;
  bool sigmoid = false;  // Otherwise softmax.
  bool renormalise = true;
  float scale = 1;
  int groups = 1;
  int top_groups = 1;
  bool best_two = false;  // A group ranks by the sum of its best two, and not by its best.
};

class Attributes;
RouteOptions RouteOptionsOf(const Attributes& attributes);

}  // namespace moe

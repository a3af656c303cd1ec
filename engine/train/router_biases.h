#pragma once

#include <span>
#include <string>
#include <vector>

#include "serialization/checkpoint.h"

namespace moe {

// Balancing without a loss: a bias that only steers each router's choice.

// Gives each router that has no bias one of zeros, named after the router's weight.
Status AddRouterBiases(Checkpoint& checkpoint);

// For each router in turn, the name of the parameter that is its bias, or nothing.
std::vector<std::string> RouterBiasNames(const Graph& graph);

// Raises the bias of each expert whose load is below the mean by `rate`, and lowers those above it.
void Rebalance(std::span<const int64_t> load, double rate, std::span<float> bias);

// The largest load over the mean; 1 when there is none.
double Imbalance(std::span<const int64_t> load);

}  // namespace moe

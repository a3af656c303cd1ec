#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace moe::cli {

struct BenchCollectiveOptions : RankedOptions {
  std::vector<std::string> parts;  // Empty is all.
  std::vector<int64_t> bytes = {16 << 10, 1 << 20, 32 << 20};
  // For the fused products: an MLP whose width the ranks share.
  int64_t hidden = 4096;
  int64_t width = 14336;
  std::vector<int64_t> rows = {16, 512, 4096};
  bool nccl = false;
  bool json = false;
};
std::vector<std::string> CollectivePartNames();
void BenchCollective(const BenchCollectiveOptions& options);

}  // namespace moe::cli

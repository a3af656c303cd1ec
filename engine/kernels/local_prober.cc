#include "engine/kernels/local_prober.h"

#include "ops/cpu/cpu_device.h"
#include "ops/select/probe/probe.h"

namespace moe {

StatusOr<Verdict> LocalProber::Probe(const Variant& variant, Precision precision) {
  if (capturing_ || device_.IsCapturing(nullptr)) {
    return Verdict{Verdict::Kind::kDeferred,
                   "a stream is being captured; warm up before the capture"};
  }
  if (reference_ == nullptr) {
    MOE_ASSIGN_OR_RETURN(reference_, cpu::OpenDevice(1));
  }
  return probe::Probe(device_, *reference_, variant, precision);
}

}  // namespace moe

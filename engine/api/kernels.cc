#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/experimental/doctor.h"
#include "engine/kernels/child_prober.h"
#include "engine/kernels/kernel_source.h"
#include "engine/tools/doctor.h"

#ifdef MOE_NCCL
#include "ops/cuda/nccl/library.h"
#endif

namespace moe::api {
namespace {

// Those that no kernel's verdict depends on.
std::vector<Library> TransportLibraries() {
#ifdef MOE_NCCL
  if (const StatusOr<cuda::NcclLibrary> nccl = cuda::NcclLibrary::Open(""); nccl.ok()) {
    return {
        {"NCCL", Version(nccl->version / 10000, nccl->version / 100 % 100, nccl->version % 100)}};
  }
#endif
  return {};
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_warm_up(const moe_target* target) {
  return Guard([&]() -> Status {
    MOE_ASSIGN_OR_RETURN(const Target opened, OpenLoneTarget(target, "moe_warm_up"));
    return opened.kernels->WarmUp();
  });
}

MOE_API moe_error* moe_experimental_doctor(const moe_target* target, moe_buffer** json) {
  return Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_ASSIGN_OR_RETURN(const TargetOptions options, ToTargetOptions(target));
    if (options.ranks != nullptr) return Unsupported("the doctor's target has a group");
    MOE_ASSIGN_OR_RETURN(const tools::Json report, tools::Examine(options, TransportLibraries()));
    return new moe_buffer(tools::Dump(report));
  });
}

MOE_API moe_error* moe_experimental_serve_probes(void) { return Guard(ServeProbes); }

}  // extern "C"

}  // namespace moe::api

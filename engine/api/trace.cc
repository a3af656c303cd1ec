#include "scheduler/trace.h"

#include "engine/api/boundary.h"
#include "engine/api/handles.h"
#include "engine/experimental/c_api.h"

struct moe_experimental_trace {
  moe_model model;
  std::shared_ptr<moe::Tracer> tracer;  // Shared with the contexts that report to it.
};

namespace moe::api {
extern "C" {

MOE_API moe_error* moe_experimental_trace_create(const moe_model* model,
                                                 moe_experimental_trace** trace) {
  return Produce(trace, [&]() -> StatusOr<moe_experimental_trace*> {
    MOE_REQUIRE_POINTER(model);
    const Target& target = model->model->target();
    return new moe_experimental_trace{*model,
                                      std::make_shared<Tracer>(target.device, target.ranks)};
  });
}

MOE_API moe_error* moe_experimental_trace_run(moe_experimental_trace* trace,
                                              const moe_named_tensor* inputs, size_t input_count,
                                              uint32_t flags, moe_tensors** results) {
  if (trace == nullptr) {
    return Produce(results,
                   [] { return StatusOr<moe_tensors*>(InvalidArgument("trace is NULL")); });
  }
  return Run(&trace->model, inputs, input_count, flags, trace->tracer.get(), results);
}

MOE_API moe_error* moe_experimental_trace_context(moe_experimental_trace* trace,
                                                  moe_context* context) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(context);
    MOE_REQUIRE(trace == nullptr || trace->model.model == context->model,
                "the trace and the context are of different models");
    context->observer = trace != nullptr ? trace->tracer : nullptr;
    context->context->Observe(context->observer.get());
    return OkStatus();
  });
}

MOE_API moe_error* moe_experimental_trace_to_json(const moe_experimental_trace* trace,
                                                  moe_buffer** json) {
  moe_error* error = Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(trace);
    MOE_ASSIGN_OR_RETURN(std::string text, trace->tracer->ToJson());
    return new moe_buffer(std::move(text));
  });
  return AbortOn(error, trace != nullptr ? RanksOf(&trace->model) : nullptr);
}

MOE_API void moe_experimental_trace_free(moe_experimental_trace* trace) { delete trace; }

}  // extern "C"
}  // namespace moe::api

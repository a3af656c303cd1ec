// The C++20 interface of libengine: a header-only wrapper of engine/c_api.h, which states the
// contract of each call. Classes own their handle, are move-only, and may be destroyed in any
// order.
//
//   const auto checkpoint = moe::Checkpoint::Open("model.moe").value();
//   const auto model = moe::Model::Load(checkpoint).value();
//   auto context = moe::Context::Create(model, {.max_length = 4096}).value();
//   const int32_t next = context.Next({.tokens = prompt}).value();
#pragma once

#include "engine/cpp/context.h"
#include "engine/cpp/einsum.h"
#include "engine/cpp/gemm.h"
#include "engine/cpp/graph.h"
#include "engine/cpp/layer.h"
#include "engine/cpp/model.h"
#include "engine/cpp/ranks.h"
#include "engine/cpp/result.h"
#include "engine/cpp/stepper.h"
#include "engine/cpp/tensor.h"
#include "engine/cpp/text.h"
#include "engine/cpp/trainer.h"

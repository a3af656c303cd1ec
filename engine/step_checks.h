#pragma once

#include <span>

#include "engine/context.h"

namespace moe {

Status CheckSequence(const ServingProgram& program, int sequence);

// Everything that could be wrong with a step, found before any of it is queued.
Status CheckStep(const ServingProgram& program, const PageBook& book,
                 std::span<const Extension> extensions, const StepBuffers& buffers);

}  // namespace moe

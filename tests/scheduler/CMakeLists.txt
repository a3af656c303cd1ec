moe_test(scheduler
  SOURCES arrangement_test.cc collectives_test.cc gates_test.cc overlap_test.cc scheduler_test.cc trace_test.cc
  DEPS moe_cpu moe_ranks moe_scheduler moe_test_devices nlohmann_json::nlohmann_json)
if(TARGET moe_cuda)
  set_source_files_properties(collectives_test.cc PROPERTIES COMPILE_DEFINITIONS MOE_CUDA)
endif()

moe_library(test_job SOURCES ../support/job.cc DEPS moe_ranks moe_scheduler moe_test_support)
moe_test(gradients
  SOURCES gradients_test.cc model_gradients_test.cc
  DEPS moe_serialization moe_test_devices moe_test_job)

moe_test(scheduler SOURCES scheduler_test.cc DEPS moe_cpu moe_scheduler)

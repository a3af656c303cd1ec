# It has the C interface as a static library, since it reaches behind a moe_group.
moe_test(ranks
  SOURCES main.cc products.cc rounds.cc scenarios.cc threads_test.cc transports_test.cc trial.cc
  DEPS engine_launch moe_api moe_team_problem moe_test_devices)
find_program(ENGINE_MPIRUN mpirun)
if(ENGINE_MPIRUN)
  set_source_files_properties(trial.cc PROPERTIES COMPILE_DEFINITIONS MOE_MPIRUN="${ENGINE_MPIRUN}")
endif()

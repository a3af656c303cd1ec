# A library, so that it is optimised: the tests run millions of its commands.
moe_library(simulator
  SOURCES device.cc poisoner.cc random_job.cc ranks.cc simulate.cc simulation.cc
  DEPS moe_test_job)

moe_test(simulation
  SOURCES faults_test.cc interleaving_test.cc simulation_test.cc
  DEPS moe_cpu moe_simulator)

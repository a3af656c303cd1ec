moe_library(train
  SOURCES
    amax_history.cc
    batch.cc
    delayed_scaling.cc
    layout.cc
    machine.cc
    optimiser.cc
    parameters.cc
    program.cc
    router_biases.cc
    saved_training.cc
    shares.cc
    trainer.cc
    update_graphs.cc
  DEPS moe_runtime)

# engine_bolt writes an optimised library into bolt/, and leaves the one in lib/ as it is.
if(ENGINE_BOLT_COMPATIBLE AND NOT CMAKE_CROSSCOMPILING)
  add_custom_target(engine_bolt
    COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/lib/optimise.sh
      $<TARGET_FILE:engine> $<TARGET_FILE:engine_cli> ${PROJECT_BINARY_DIR}/bolt
    USES_TERMINAL VERBATIM)
endif()

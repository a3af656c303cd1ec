# The Python package, on this build's library. scripts/lib/python.sh installs the interpreter.
set(ENGINE_TEST_PYTHON ${PROJECT_SOURCE_DIR}/.deps/python/bin/python
  CACHE FILEPATH "A Python with pytest, PyTorch and transformers")

# Importing PyTorch takes longer than all cases together, so a device's cases share one process.
add_test(NAME Python.cpu COMMAND ${ENGINE_TEST_PYTHON} -m pytest -k "not cuda")
add_test(NAME Python.cuda COMMAND ${ENGINE_TEST_PYTHON} -m pytest -k cuda)
set_tests_properties(Python.cpu Python.cuda PROPERTIES
  COST 30 TIMEOUT 600
  ENVIRONMENT "ENGINE_LIBRARY=$<TARGET_FILE:engine>;CC=${CMAKE_C_COMPILER};DLPACK_INCLUDE_DIR=${ENGINE_DLPACK_INCLUDE_DIR}"
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(Python.cuda PROPERTIES LABELS python SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped")

# The reference passes over millions of elements, so it is optimised.
moe_library(tile_cases SOURCES cases.cc)

moe_test(signalling SOURCES ../peer/protocol_test.cc signalling_test.cc DEPS moe_tile_cases)

if(TARGET moe_heap)
  moe_kernels(tile_test_kernels kernels.cu)
  moe_test(tiles
    SOURCES rig.cc team_products_test.cc tiles_test.cc trials.cc
    DEPS moe_heap moe_ranks moe_team_problem moe_test_devices moe_tile_cases moe_tile_test_kernels)
  moe_test(public_heap
    SOURCES public_heap_test.cc
    DEPS engine moe_test_devices moe_tile_cases moe_tile_test_kernels)
  set_target_properties(public_heap_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
endif()

# `engine serve`. It sees the public headers only.
set(stepping
  dispatcher.cc exchange.cc logprobs.cc placement.cc rebalancer.cc scheduler.cc server.cc slots.cc)
set(parsing bodies.cc request.cc)
set(talking
  choice.cc completion.cc connection.cc http.cc metrics.cc routes.cc served_model.cc stop_filter.cc)
add_library(engine_serve STATIC ${stepping} ${parsing} ${talking})
target_include_directories(engine_serve PUBLIC ..)
target_compile_options(engine_serve PRIVATE $<TARGET_PROPERTY:moe_options,INTERFACE_COMPILE_OPTIONS>)
target_link_libraries(engine_serve
  PUBLIC engine Threads::Threads
  PRIVATE PkgConfig::httplib nlohmann_json::nlohmann_json)

# The clients' threads have time to spare, and more would only make the first build longer.
target_compile_options(engine_serve PRIVATE -O1)
# As in the commands, headers are most of what each small file costs.
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set_target_properties(engine_serve PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(list stepping parsing talking)
    set_source_files_properties(${${list}} PROPERTIES UNITY_GROUP ${list})
  endforeach()
endif()

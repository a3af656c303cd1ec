# What stands before the C library runs before a sanitizer has started, so it has no checks, and no
# precompiled header.
function(moe_interposer name type source)
  add_library(moe_${name} ${type} ${source})
  target_link_libraries(moe_${name} PUBLIC moe_options ${CMAKE_DL_LIBS})
  target_compile_options(moe_${name} PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
  target_link_options(moe_${name} PRIVATE -fno-sanitize=all)
endfunction()
moe_interposer(test_heap OBJECT heap.cc)
moe_interposer(test_disk SHARED disk.cc)

moe_test(faults
  SOURCES
    ../apps/command.cc
    file_memory_test.cc
    first_use_test.cc
    full_disk_test.cc
    run_memory_test.cc
    sweep.cc
    text_memory_test.cc
    tiny_model.cc
    writing.cc
  DEPS engine moe_test_disk moe_test_heap nlohmann_json::nlohmann_json)
add_dependencies(faults_test engine_cli)
set_target_properties(faults_test PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

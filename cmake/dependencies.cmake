# Every library of the CPU build. scripts/lib/dependencies.sh installs them.

# All that are missing are named at once, by their Debian packages.
set(missing "")
macro(moe_expect found package)
  if(NOT ${found})
    list(APPEND missing ${package})
  endif()
endmacro()

# A project that includes this one may have made the target from sources of its own.
macro(moe_find_package name target package)
  if(NOT TARGET ${target})
    find_package(${name} QUIET)
    moe_expect(${name}_FOUND ${package})
  endif()
endmacro()

# Makes PkgConfig::moe_NAME. The results are cached for the whole build, hence the prefix.
macro(moe_find_module name module package)
  pkg_check_modules(moe_${name} QUIET IMPORTED_TARGET ${module})
  moe_expect(moe_${name}_FOUND ${package})
endmacro()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
moe_find_package(absl absl::statusor libabsl-dev)
moe_find_package(nlohmann_json nlohmann_json::nlohmann_json nlohmann-json3-dev)
moe_find_module(highway libhwy libhwy-dev)
moe_find_module(pcre2 libpcre2-8 libpcre2-dev)
moe_find_module(utf8proc libutf8proc libutf8proc-dev)
moe_find_module(xxhash libxxhash libxxhash-dev)
find_path(ENGINE_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
moe_expect(ENGINE_DLPACK_INCLUDE_DIR libdlpack-dev)
find_path(ENGINE_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h)
moe_expect(ENGINE_FLATBUFFERS_INCLUDE_DIR libflatbuffers-dev)
find_program(ENGINE_FLATC flatc)
moe_expect(ENGINE_FLATC flatbuffers-compiler)
find_library(ENGINE_GLOG_ARCHIVE libglog.a)
moe_expect(ENGINE_GLOG_ARCHIVE libgoogle-glog-dev)
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "engine lacks libraries. On Debian, run:\n  apt-get install ${missing}")
endif()

if(ENGINE_APPS)
  find_package(CLI11 REQUIRED)
  # Its flags change the sizes of its structs, so they must be those that it was built with.
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
endif()

if(ENGINE_TESTS)
  find_package(benchmark REQUIRED)
endif()

# glog is linked statically and hidden: the shared one would share its sinks, levels and flags with
# the host. gcc_s comes before unwind so that C++ exceptions keep the compiler's unwinder.
add_library(moe_glog INTERFACE)
target_link_libraries(moe_glog INTERFACE ${ENGINE_GLOG_ARCHIVE} gcc_s unwind Threads::Threads)

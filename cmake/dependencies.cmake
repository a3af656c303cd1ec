# Every library of the CPU build. scripts/lib/dependencies.sh installs them.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(FlatBuffers REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_path(ENGINE_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

# glog is linked statically and hidden: the shared one would share its sinks, levels and flags with
# the host. gcc_s comes before unwind so that C++ exceptions keep the compiler's unwinder.
find_library(ENGINE_GLOG_ARCHIVE libglog.a REQUIRED)
add_library(moe_glog INTERFACE)
target_link_libraries(moe_glog INTERFACE ${ENGINE_GLOG_ARCHIVE} gcc_s unwind Threads::Threads)

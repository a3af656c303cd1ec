#include <dlfcn.h>

#include <array>
#include <filesystem>

#include "ranks/links.h"
#include "ranks/mpi_module.h"

namespace moe::launch {
namespace {

constexpr const char* kModule = "libengine_mpi.so";

// The one in lib/ beside this program's bin/, or else the loader's. It is never closed, and its
// symbols are global, as MPI's own plug-ins need.
void* OpenModule() {
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const auto ours = program.parent_path().parent_path() / "lib" / kModule;
  const bool built = ours.is_absolute() && std::filesystem::exists(ours, ignored);
  void* module = dlopen(built ? ours.c_str() : kModule, RTLD_NOW | RTLD_GLOBAL);
  if (module != nullptr) return module;
  throw Error(MOE_NOT_FOUND, std::string("the MPI adapter cannot be opened (") + dlerror() +
                                 "); install MPI's headers and run CMake again");
}

}  // namespace

moe_host_link OpenMpiLink(const Place& place, Duration deadline) {
  const auto open =
      reinterpret_cast<decltype(&engine_mpi_open)>(dlsym(OpenModule(), "engine_mpi_open"));
  if (open == nullptr) Fail(kModule, " is not this program's MPI adapter");
  moe_host_link link = {};
  std::array<char, 512> error = {};
  if (open(&place, deadline.count(), &link, error.data(), error.size()) != 0) Fail(error.data());
  return link;
}

}  // namespace moe::launch

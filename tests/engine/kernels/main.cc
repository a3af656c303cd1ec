// With `probe KIND BASE VARIANT...` this program is the child that runs a test's probes.

#include "engine/kernels/child_prober.h"
#include "tests/engine/kernels/planted.h"

int main(int argc, char** argv) {
  if (argc >= 4 && std::string_view(argv[1]) == "probe") {
    const moe::test::Planted planted(argv[3], {argv + 4, argv + argc}, argv[2]);
    return moe::ServeProbes().ok() ? 0 : 1;
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

#pragma once

// The calls that write files, each in a folder of its own that holds what it replaces.

#include <functional>
#include <memory>

#include "engine/c_api.h"
#include "tests/support/files.h"

namespace moe::test {

struct Writing {
  std::shared_ptr<TempDir> folder;
  std::function<moe_error*()> call;  // It allocates nothing itself.
};

Writing ImportOverAFile();
Writing ExportOverAModel();
Writing ExportToANewFolder();
Writing SaveATrainerOverAFile();

}  // namespace moe::test

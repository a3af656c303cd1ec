#pragma once

// Stands before the system calls that take room on a disk, and refuses them with ENOSPC. A program
// into which the library is preloaded takes the fault from $ENGINE_TEST_DISK_FAULT: the fields of
// DiskFault, as three numbers.

#include "tests/faults/next.h"

namespace moe::test {

struct DiskFault {
  int place = -1;  // Of the first call to be refused.
  // Later calls are refused too, except renames: those that undo others need no new room.
  bool stays_full = false;
  bool named_temporaries = false;  // As on NFS, O_TMPFILE is not supported.
};

struct DiskReport {
  int calls;
  const char* refused;  // The first call that was, or "".
};

MOE_INTERPOSED void StartDiskFault(const DiskFault& fault);
MOE_INTERPOSED DiskReport StopDiskFault();

}  // namespace moe::test

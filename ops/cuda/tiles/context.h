#pragma once

// What a kernel knows of a symmetric heap. The host fills these in, and kernels take them by value.

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define MOE_TILES_ANYWHERE __host__ __device__ __forceinline__
#else
#define MOE_TILES_ANYWHERE inline
#endif

namespace moe::tiles {

inline constexpr int kMaxRanks = 16;

// A flag, a lock or an epoch. It is too wide to wrap round.
using Word = uint64_t;

// Memory of which every rank of a team has a copy, with the same offsets.
struct Region {
  std::byte* bases[kMaxRanks] = {};  // By index in the team, as this rank addresses them.
  std::byte* own = nullptr;
  int64_t bytes = 0;

  // Where `peer` has what this rank has at `local`.
  template <typename T>
  MOE_TILES_ANYWHERE T* On(int peer, T* local) const {
    return reinterpret_cast<T*>(bases[peer] + (reinterpret_cast<const std::byte*>(local) - own));
  }
  MOE_TILES_ANYWHERE bool Holds(const void* local, int64_t length) const {
    const auto offset =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(local) - reinterpret_cast<uintptr_t>(own));
    return offset >= 0 && length <= bytes - offset;
  }
};

enum class Cause : uint8_t {
  kNone,
  kDeadline,       // A peer stayed away.
  kAborted,        // By the host.
  kMismatch,       // A peer made another call, or gave another size.
  kTooManyBlocks,  // More than DeviceContext::blocks.
  kBadShape,       // A tile lies outside its tensor, or an axis does not divide among the ranks.
  kBadPeer,
  kNotSymmetric,  // A view lies outside DeviceContext::memory.
  kBadCounts,     // They are negative, or add up to more rows than there are to send.
  kOverflow,      // More rows arrive than there is room for.
  kNoAtomics,
};

// What an error word holds. Ranks are numbered as in the whole group.
struct Failure {
  Cause cause = Cause::kNone;
  int rank = 0;  // That saw it first.
  int peer = 0;  // That it waited for.

  MOE_TILES_ANYWHERE Word ToWord() const {
    return static_cast<Word>(cause) | static_cast<Word>(rank) << 8 | static_cast<Word>(peer) << 16;
  }
  static MOE_TILES_ANYWHERE Failure Of(Word word) {
    return {static_cast<Cause>(word & 255), static_cast<int>(word >> 8 & 255),
            static_cast<int>(word >> 16 & 255)};
  }
};

// In host memory that the device can reach, so that neither side needs a stream to tell the other.
struct HostWords {
  Word error = 0;  // Written by the device, once.
  Word abort = 0;  // Written by the host.
};

// A rank's state of health, in device memory. All contexts of a heap share it.
struct Watch {
  Word alarm = 0;     // A failure, which any rank may write here.
  Word reported = 0;  // Taken by the thread that writes the error word.
  Word deadline_nanoseconds = 0;
  HostWords* host = nullptr;
  int rank = 0;  // In the whole group, like `size` and `all`.
  int size = 1;
  Watch* all[kMaxRanks] = {};
};

// The flags of one block. Its slots follow it: two sets of `size` for mail, and two for sums.
struct alignas(128) Lane {
  // Written by peers.
  Word arrived[2][kMaxRanks];  // By the round's parity and the sender.
  Word signals[kMaxRanks];
  Word lock;
  // The epochs, which no other rank touches.
  alignas(128) Word rounds;
  Word signals_sent[kMaxRanks];
  Word signals_taken[kMaxRanks];
};

struct DeviceContext {
  // Changes with any layout or protocol here, so that a library can refuse another's header.
  static constexpr int kLayout = 1;
  // Slots are whole multiples of this.
  static constexpr int kSlotUnit = 128;

  int rank = 0;  // In the team.
  int size = 1;
  int blocks = 0;  // The most that a kernel may have. So many of every rank's fit at once.
  int slot_bytes = 0;
  int first_member = 0;  // Index i of the team is rank first_member + i * stride of the group.
  int stride = 1;
  bool atomics = false;  // Whether atomic operations reach the peers' memory, as over NVLink.
  Watch* watch = nullptr;
  Region lanes;
  Region memory;  // The user's, for Put and Get.

  MOE_TILES_ANYWHERE int64_t lane_bytes() const {
    return static_cast<int64_t>(sizeof(Lane)) + int64_t{2} * (size + 1) * slot_bytes;
  }
  MOE_TILES_ANYWHERE Lane* LaneOn(int peer, int block) const {
    return reinterpret_cast<Lane*>(lanes.bases[peer] + block * lane_bytes());
  }
};

}  // namespace moe::tiles

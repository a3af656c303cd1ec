#pragma once

// Everything travels in packs of 16 bytes, in the order of a view's elements.

#include "platform.h"
#include "views.h"

namespace moe::tiles::detail {

inline constexpr int kPackBytes = 16;

struct __attribute__((may_alias, aligned(kPackBytes))) Pack {
  uint32_t words[4];
};

// Some bytes of a view, counted as if its rows had no gaps. They start at a whole pack.
struct Run {
  unsigned char* data;
  int64_t row_bytes;
  int64_t stride;
  int64_t begin;
  int64_t end;
  bool aligned;

  MOE_TILES_DEVICE int64_t packs() const { return PartsOf(end - begin, kPackBytes); }
  // As many of the `count` packs from `first` on as there are.
  MOE_TILES_DEVICE Run Part(int64_t first, int64_t count) const {
    const int64_t start = Least(begin + first * kPackBytes, end);
    return {data, row_bytes, stride, start, Least(start + count * kPackBytes, end), aligned};
  }
  MOE_TILES_DEVICE unsigned char* Address(int64_t at) const {
    return stride == row_bytes ? data + at : data + at + at / row_bytes * (stride - row_bytes);
  }

  // The last pack is filled up with zeros.
  MOE_TILES_DEVICE Pack Load(int64_t index) const;
  MOE_TILES_DEVICE void Store(int64_t index, const Pack& pack) const;
};

template <typename T>
MOE_TILES_DEVICE Run RunOf(const TensorView<T>& view) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  const int64_t row_bytes = view.columns * kSize;
  const int64_t stride = view.rows > 1 ? view.stride * kSize : row_bytes;
  const auto joints = static_cast<uintptr_t>(stride == row_bytes ? 0 : stride | row_bytes);
  return {reinterpret_cast<unsigned char*>(const_cast<std::remove_const_t<T>*>(view.data)),
          row_bytes,
          stride,
          0,
          view.rows * row_bytes,
          (reinterpret_cast<uintptr_t>(view.data) | joints) % kPackBytes == 0};
}

// `left` bytes remain of the row at `from`, and `gap` more lie before the next.
MOE_TILES_RARE Pack LoadBytes(const unsigned char* from, int count, int64_t left, int64_t row_bytes,
                              int64_t gap) {
  Pack pack = {};
  MOE_TILES_UNROLL
  for (int index = 0; index < kPackBytes; ++index) {
    if (index >= count) break;
    if (left-- == 0) {
      from += gap;
      left = row_bytes - 1;
    }
    pack.words[index / 4] |= uint32_t{*from++} << index % 4 * 8;
  }
  return pack;
}

MOE_TILES_RARE void StoreBytes(Pack pack, unsigned char* to, int count, int64_t left,
                               int64_t row_bytes, int64_t gap) {
  MOE_TILES_UNROLL
  for (int index = 0; index < kPackBytes; ++index) {
    if (index >= count) break;
    if (left-- == 0) {
      to += gap;
      left = row_bytes - 1;
    }
    *to++ = static_cast<unsigned char>(pack.words[index / 4] >> index % 4 * 8);
  }
}

MOE_TILES_DEVICE Pack Run::Load(int64_t index) const {
  const int64_t at = begin + index * kPackBytes;
  const unsigned char* from = Address(at);
  if (aligned && at + kPackBytes <= end) return *reinterpret_cast<const Pack*>(from);
  return LoadBytes(from, static_cast<int>(Least(end - at, kPackBytes)), row_bytes - at % row_bytes,
                   row_bytes, stride - row_bytes);
}

MOE_TILES_DEVICE void Run::Store(int64_t index, const Pack& pack) const {
  const int64_t at = begin + index * kPackBytes;
  unsigned char* to = Address(at);
  if (aligned && at + kPackBytes <= end) {
    *reinterpret_cast<Pack*>(to) = pack;
    return;
  }
  StoreBytes(pack, to, static_cast<int>(Least(end - at, kPackBytes)), row_bytes - at % row_bytes,
             row_bytes, stride - row_bytes);
}

// Shares the indices below `count` among the block's threads, always in the same way.
template <typename Body>
MOE_TILES_DEVICE void ForEach(int64_t count, const Body& body) {
  for (int64_t index = ThreadIndex(); index < count; index += BlockThreads()) body(index);
}

// Calls store(index, load(index)) likewise, with two loads in flight.
template <typename Load, typename Store>
MOE_TILES_DEVICE void Move(int64_t count, const Load& load, const Store& store) {
  const int64_t threads = BlockThreads();
  for (int64_t index = ThreadIndex(); index < count; index += 2 * threads) {
    const bool both = index + threads < count;
    const Pack first = load(index);
    const Pack second = both ? load(index + threads) : first;
    store(index, first);
    if (both) store(index + threads, second);
  }
}

MOE_TILES_DEVICE void Copy(const Run& from, Pack* to) {
  Move(
      from.packs(), [&](int64_t index) { return from.Load(index); },
      [&](int64_t index, const Pack& pack) { to[index] = pack; });
}
MOE_TILES_DEVICE void Copy(const Pack* from, const Run& to) {
  Move(
      to.packs(), [&](int64_t index) { return from[index]; },
      [&](int64_t index, const Pack& pack) { to.Store(index, pack); });
}
MOE_TILES_DEVICE void Copy(const Run& from, const Run& to) {
  Move(
      from.packs(), [&](int64_t index) { return from.Load(index); },
      [&](int64_t index, const Pack& pack) { to.Store(index, pack); });
}

// Turns the elements in 32 bits into floats and back. tiles.cuh adds f16 and bf16.
template <typename T>
struct Element;

template <>
struct Element<float> {
  static MOE_TILES_DEVICE void Widen(uint32_t word, float* values) { *values = FloatOf(word); }
  static MOE_TILES_DEVICE uint32_t Narrow(const float* values) { return BitsOf(*values); }
};

// The f32 sums for one pack of T. In memory they take kPacks packs, `pitch` apart.
template <typename T>
struct Sums {
  static constexpr int kPacks = 4 / sizeof(T);
  static constexpr int kCount = 4 * kPacks;

  float values[kCount];

  // Adding to -0 changes no value, not even a zero's sign.
  static MOE_TILES_DEVICE Sums None() {
    Sums sums;
    MOE_TILES_UNROLL
    for (int index = 0; index < kCount; ++index) sums.values[index] = -0.0F;
    return sums;
  }
  static MOE_TILES_DEVICE Sums Read(const Pack* from, int pitch) {
    Sums sums;
    MOE_TILES_UNROLL
    for (int part = 0; part < kPacks; ++part) {
      const Pack pack = from[part * pitch];
      MOE_TILES_UNROLL
      for (int word = 0; word < 4; ++word) sums.values[4 * part + word] = FloatOf(pack.words[word]);
    }
    return sums;
  }
  MOE_TILES_DEVICE void Write(Pack* to, int pitch) const {
    MOE_TILES_UNROLL
    for (int part = 0; part < kPacks; ++part) {
      const float* four = values + 4 * part;
      to[part * pitch] = {{BitsOf(four[0]), BitsOf(four[1]), BitsOf(four[2]), BitsOf(four[3])}};
    }
  }

  MOE_TILES_DEVICE void Add(const Pack& pack) {
    float terms[kCount];
    MOE_TILES_UNROLL
    for (int word = 0; word < 4; ++word) Element<T>::Widen(pack.words[word], terms + word * kPacks);
    MOE_TILES_UNROLL
    for (int index = 0; index < kCount; ++index) values[index] += terms[index];
  }
  MOE_TILES_DEVICE Pack Rounded() const {
    Pack pack;
    MOE_TILES_UNROLL
    for (int word = 0; word < 4; ++word) {
      pack.words[word] = Element<T>::Narrow(values + word * kPacks);
    }
    return pack;
  }
};

}  // namespace moe::tiles::detail

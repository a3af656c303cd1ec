#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/c_api.h"
#include "engine/cpp/handle.h"

namespace moe::inline v1 {

inline constexpr DLDataType kFloat32 = {kDLFloat, 32, 1};
inline constexpr DLDataType kBfloat16 = {kDLBfloat, 16, 1};
inline constexpr DLDataType kInt32 = {kDLInt, 32, 1};
inline constexpr DLDataType kInt64 = {kDLInt, 64, 1};
inline constexpr DLDataType kUint8 = {kDLUInt, 8, 1};
inline constexpr DLDevice kHost = {kDLCPU, 0};

// A dense row-major tensor in memory that someone else owns.
class TensorView {
 public:
  // A tensor that is left out.
  TensorView() = default;
  TensorView(const void* data, DLDataType dtype, std::initializer_list<int64_t> shape,
             DLDevice device = kHost)
      : tensor_{const_cast<void*>(data),
                device,
                static_cast<int>(shape.size()),
                dtype,
                nullptr,
                nullptr,
                0} {
    // The library refuses a higher rank without reading the shape.
    std::copy_n(shape.begin(), std::min(shape.size(), extents_.size()), extents_.begin());
  }
  // The shape and strides of `tensor` must outlive the view.
  TensorView(const DLTensor& tensor) : tensor_(tensor), borrows_shape_(true) {}

  // Valid as long as this view.
  DLTensor dlpack() const {
    DLTensor tensor = tensor_;
    if (!borrows_shape_) tensor.shape = const_cast<int64_t*>(extents_.data());
    return tensor;
  }

  std::span<const int64_t> shape() const {
    const auto rank = static_cast<size_t>(tensor_.ndim);
    return {dlpack().shape, borrows_shape_ ? rank : std::min(rank, extents_.size())};
  }
  bool Is(DLDataType dtype) const {
    return tensor_.dtype.code == dtype.code && tensor_.dtype.bits == dtype.bits;
  }

  // The elements of a host tensor whose type is `T`.
  template <typename T>
  std::span<const T> values() const {
    size_t count = 1;
    for (const int64_t extent : shape()) count *= static_cast<size_t>(extent);
    const char* start = static_cast<const char*>(tensor_.data) + tensor_.byte_offset;
    return {reinterpret_cast<const T*>(start), count};
  }

 private:
  DLTensor tensor_{};
  std::array<int64_t, 6> extents_{};
  bool borrows_shape_ = false;
};

struct NamedView {
  std::string name;
  TensorView tensor;
};

// Named host tensors that the library made. Their views live as long as this.
class Tensors {
 public:
  explicit Tensors(moe_tensors* handle) : handle_(handle) {
    for (const auto& named : std::span(moe_tensors_data(handle), moe_tensors_count(handle))) {
      views_.push_back({named.name, named.tensor});
    }
  }

  const std::vector<NamedView>& views() const { return views_; }
  // Null when none has that name.
  const TensorView* Find(std::string_view name) const {
    const auto found = std::ranges::find(views_, name, &NamedView::name);
    return found == views_.end() ? nullptr : &found->tensor;
  }

 private:
  internal::Handle<moe_tensors, moe_tensors_free> handle_;
  std::vector<NamedView> views_;
};

namespace internal {

// Null for a tensor that was left out.
inline const DLTensor* OrNull(const DLTensor& tensor) {
  return tensor.dtype.bits != 0 ? &tensor : nullptr;
}

inline std::vector<moe_named_tensor> ToC(const std::vector<NamedView>& views) {
  std::vector<moe_named_tensor> tensors;
  tensors.reserve(views.size());
  for (const NamedView& view : views) tensors.push_back({view.name.c_str(), view.tensor.dlpack()});
  return tensors;
}

}  // namespace internal
}  // namespace moe::inline v1

#pragma once

// Matrices, and the tiles that are cut from them.

#include <type_traits>

#include "context.h"

namespace moe::tiles {
namespace detail {

MOE_TILES_ANYWHERE int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }
MOE_TILES_ANYWHERE int64_t Most(int64_t a, int64_t b) { return a < b ? b : a; }
MOE_TILES_ANYWHERE int64_t PartsOf(int64_t whole, int64_t part) {
  return (whole + part - 1) / part;
}

}  // namespace detail

enum class Axis { kRows, kColumns };

struct TileShape {
  int64_t rows = 1;
  int64_t columns = 1;
};

template <typename T>
struct Tile;

// A row-major matrix in global or shared memory. Any alignment works; rows that start at multiples
// of 16 bytes, and are such multiples long, are many times faster.
template <typename T>
struct TensorView {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = columns;  // In elements, from one row to the next.

  MOE_TILES_ANYWHERE T& operator()(int64_t row, int64_t column) const {
    return data[row * stride + column];
  }
  MOE_TILES_ANYWHERE TensorView Window(int64_t row, int64_t column, TileShape shape) const {
    return {data + row * stride + column, shape.rows, shape.columns, stride};
  }

  MOE_TILES_ANYWHERE int64_t CountTiles(TileShape shape) const {
    return detail::PartsOf(rows, shape.rows) * detail::PartsOf(columns, shape.columns);
  }
  // Tiles are numbered row by row. Those at the edges are smaller.
  MOE_TILES_ANYWHERE Tile<std::remove_const_t<T>> TileAt(int64_t index, TileShape shape) const {
    const int64_t across = detail::PartsOf(columns, shape.columns);
    const int64_t row = index / across * shape.rows;
    const int64_t column = index % across * shape.columns;
    return {row,
            column,
            {data + row * stride + column, detail::Least(shape.rows, rows - row),
             detail::Least(shape.columns, columns - column), stride}};
  }
};

// A place in a matrix, and this rank's values for it. They may lie anywhere, as in shared memory.
template <typename T>
struct Tile {
  int64_t row = 0;
  int64_t column = 0;
  TensorView<const T> values;

  MOE_TILES_ANYWHERE TileShape shape() const { return {values.rows, values.columns}; }
  MOE_TILES_ANYWHERE bool Within(int64_t rows, int64_t columns) const {
    return row >= 0 && column >= 0 && values.rows >= 0 && values.columns >= 0 &&
           row + values.rows <= rows && column + values.columns <= columns;
  }
};

}  // namespace moe::tiles

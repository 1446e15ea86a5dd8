// Which element of a matrix is value v of a lane's fragment. layouts.cc holds these to CUTLASS's tables.
#pragma once

namespace standin {

struct Cell {
  int row, column;
};

// mma.m16n8k16: A is M by K, B is K by N, and C is M by N.
constexpr Cell a_cell(int lane, int v) { return {lane / 4 + v / 2 % 2 * 8, lane % 4 * 2 + v % 2 + v / 4 * 8}; }
constexpr Cell b_cell(int lane, int v) { return {lane % 4 * 2 + v % 2 + v / 2 * 8, lane / 4}; }
constexpr Cell c_cell(int lane, int v) { return {lane / 4 + v / 2 * 8, lane % 4 * 2 + v % 2}; }

// ldmatrix.x4: the row is the lane that gave its address.
constexpr Cell loaded_cell(int lane, int v, bool transposed) {
  const int major = lane / 4, minor = lane % 4 * 2 + v % 2;
  return transposed ? Cell{v / 2 * 8 + minor, major} : Cell{v / 2 * 8 + major, minor};
}

}  // namespace standin

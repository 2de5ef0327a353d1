// A job's header, as designs/gemm/headers.py writes it for one column of the array.
#pragma once

#include "gemm/config.h"

namespace gemm {

// Where a convolution's taps fall in the patch of pixels that a tile reads.
struct Window {
  int32_t tile_width;  // 0 for a matrix product
  int32_t taps_down, taps_across;
  int32_t patch_height, patch_width;
  int32_t top, left;  // the first tap of the first output; negative in the padding
  int32_t stride_down, stride_across;
  int32_t dilation_down, dilation_across;
  int32_t pixel_step;  // in bytes, if the pixels of a line overlap, and otherwise 0
};

enum class Broadcast : int32_t { absent, none, one_row, one_column };

struct Operand {
  Broadcast broadcast;
  int32_t element_bytes;
};

enum class Op : uint8_t {
  add,
  sub,
  mul,
  max,
  min,
  prelu,
  relu,
  abs,
  hard,
  add_integers,
  from_integer,
  to_integer
};
enum Register : uint8_t { kResult, kTemporary, kConstant, kOperand, kRegisters };

struct Instruction {
  Op op;
  Register target, left, right;
  int32_t constant;
};

// The epilogue's stages, as designs/gemm/epilogue.py lists them. The odd ones each have an operand:
// the columns' scale, the bias and the element-wise step's.
constexpr int kOperands = 3;
constexpr int kStages = 2 * kOperands + 1;
constexpr int kMaxInstructions = 32;

struct alignas(kVectorBytes) Job {
  int32_t tiles;
  // A window too large for one job is summed over several, each of one tile.
  int32_t begins, ends;

  int32_t rows;  // of the result; 0 when the column is idle
  int32_t columns[kCoresPerColumn];
  // If not 0, each core takes this many of the rows, a multiple of 8, and the same columns.
  int32_t rows_per_core;
  // What precedes those in a tile that was moved back from the edge of the matrix.
  int32_t skipped_rows;
  int32_t skipped_columns[kCoresPerColumn];
  // So many cores take turns at an operand's blocks of rows. The others' tiles follow, whole.
  int32_t cores_in_turn;
  // How many rows of A and columns of B reach each core. It must take them even when idle.
  int32_t a_extent[kCoresPerColumn], b_extent[kCoresPerColumn];

  int32_t depth, chunk;  // K or the channels, and how much of that arrives at once
  int32_t product_steps;
  // If not 0, the sums are moved into a tile of totals after every so many slices.
  int32_t partial_slices;
  int32_t a_transposed, b_transposed, b_by_column;
  // The bytes of the row's inbox. With none, every object is whole slices of one step.
  int32_t row_room;
  int32_t row_chunk;  // a multiple of the chunk, which makes a skinny A's runs in DRAM longer
  Window window;

  int32_t out_element_bytes;
  int32_t multiplier, shift;  // from an int32 sum to int8

  Operand operands[kOperands];
  int32_t stage_starts[kStages + 1];
  Instruction instructions[kMaxInstructions];
};

static_assert(sizeof(Job) == 512);

// The loop counts that the worker in designs/gemm/worker.py reads, first in a core's state.
struct Control {
  int32_t tiles;
  int32_t paired_steps;    // in each tile: those that take one object of A and one of B
  int32_t steps;           // and then the others
  int32_t column_objects;  // to take before the next of those
  int32_t row_objects;
  int32_t own_objects;      // that this core's share of the result fills
  int32_t relayed_objects;  // from above, each of which fills one
  int32_t kept_objects;     // from above, which does not
  int32_t last_objects;     // part filled
};

}  // namespace gemm

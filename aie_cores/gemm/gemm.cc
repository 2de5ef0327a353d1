// The kernels that the worker in designs/gemm/design.py calls.
//
// A tile takes its steps in phases: the products, then the bias, then the element-wise operand. Its
// result then leaves in pieces.
#if GEMM_SQUARE
#include "gemm/square.h"
#else
#include "gemm/flexible.h"
#endif

namespace gemm {
namespace {

constexpr int kProducts = -1;

struct Core {
  Control control;
  int tiles_left;
  int phase;  // kProducts, or the index of an operand
  int steps_left;
  Tile tile;
  Steps steps;
  output::Sender sender;

  void start_job(const int32_t *header, int core) {
    copy_vectors(&tile.job, header, sizeof(Job));
    tile.core = core;
    tile.set_shape(Steps::kColumnStep);
    control.tiles = tiles_left = tile.job.tiles;
    control.steps = tile.job.product_steps + operand_steps(0) + operand_steps(1);
    steps.start_job(tile);
    sender.start_job(tile.job, core, control);
    start_tile();
  }

  void step() {
    if (phase == kProducts) steps.product_step(tile);
    else if constexpr (kFused) steps.operand_step(tile, phase);
    --steps_left;
    while (steps_left == 0 && phase < kOperands) end_phase();
    if (steps_left > 0) plan_step();
  }

  void end_tile() {
    --tiles_left;
    // Only the last core before the shim carries a part-filled object into the next tile.
    control.ready_objects = sender.holds_any() && (tile.core > 0 || tiles_left == 0);
    if (tiles_left > 0) start_tile();
  }

 private:
  int operand_steps(int index) const {
    const Job &job = tile.job;
    if (!kFused || !job.ends || job.rows == 0) return 0;
    const Operand operand = job.operands[index];
    return operand.broadcast == Broadcast::absent ? 0 : Steps::operand_steps(job, operand);
  }

  GEMM_SHARED void start_tile() {
    if (tile.job.begins) tile.clear();
    phase = kProducts;
    steps_left = tile.job.product_steps;
    steps.start_tile();
    plan_step();
  }

  GEMM_SHARED void plan_step() {
    if (phase == kProducts) steps.plan_product(tile, control);
    else if constexpr (kFused) steps.plan_operand(tile, tile.job.operands[phase], control);
  }

  void end_phase() {
    ++phase;
    if (!tile.job.ends) return;
    if (phase == 0) order_sums(tile.sums, tile.sums, tile.shape);
    if constexpr (kFused) post::run(tile.job, 2 * phase, tile.sums, tile.shape.sums(), tile.post_scratch);
    if (phase < kOperands) {
      steps_left = operand_steps(phase);
      steps.start_operand();
    } else {
      output::to_rows(tile.job, tile.sums, tile.shape, tile.output_scratch);
      sender.start_tile(tile.share());
    }
  }
};

static_assert(sizeof(Core) <= GEMM_STATE_BYTES);

Core &enter(int32_t *state) {
  floats::set_modes();
  return *reinterpret_cast<Core *>(state);
}

}  // namespace
}  // namespace gemm

extern "C" {

void gemm_start(const int32_t *__restrict header, int32_t *__restrict state, int32_t core) {
  gemm::enter(state).start_job(header, core);
}

void gemm_take_column(const int32_t *__restrict object, int32_t *__restrict state) {
  auto &core = gemm::enter(state);
  core.steps.take_column(core.tile, reinterpret_cast<const uint8_t *>(object), core.phase);
}

void gemm_take_row(const int32_t *__restrict object, int32_t *__restrict state) {
  auto &core = gemm::enter(state);
  core.steps.take_row(core.tile, reinterpret_cast<const uint8_t *>(object));
}

void gemm_step(int32_t *state) { gemm::enter(state).step(); }

void gemm_pack(int32_t *state) {
  auto &core = gemm::enter(state);
  core.control.ready_objects = core.sender.pack(core.tile.sums);
}

void gemm_relay(const int32_t *__restrict object, int32_t *__restrict state) {
  auto &core = gemm::enter(state);
  core.control.ready_objects = core.sender.relay(object);
}

void gemm_end_tile(int32_t *state) { gemm::enter(state).end_tile(); }

void gemm_emit(int32_t *__restrict object, int32_t *__restrict state) {
  gemm::enter(state).sender.emit(object);
}
}

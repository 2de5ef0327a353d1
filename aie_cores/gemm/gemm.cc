// The kernels that the worker in designs/gemm/worker.py calls.
//
// A tile takes its steps in phases: the products, then each operand of the epilogue. Its result
// then leaves in pieces.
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
    tile.set_shape(Steps::kRowStep, Steps::kColumnStep);
    control.tiles = tiles_left = tile.job.tiles;
    const int products = tile.job.product_steps;
    control.paired_steps = GEMM_SQUARE && !tile.idle() ? products : 0;
    int all_steps = products;
    GEMM_KEEP_LOOP
    for (int index = 0; index < kOperands; ++index) all_steps += operand_steps(index);
    control.steps = all_steps - control.paired_steps;
    steps.start_job(tile);
    sender.start_job(control);
    start_tile();
  }

  void step() {
    if (phase == kProducts) steps.product_step(tile);
    else if constexpr (kFused) steps.operand_step(tile, phase);
    if (--steps_left > 0) plan_step();
    else end_phases();
  }

  void end_paired_step() {
    if (--steps_left == 0) end_phases();
  }

  void end_tile() {
    --tiles_left;
    // Only the last core before the shim carries a part-filled object into the next tile.
    if (tile.core & (kChainCores - 1)) control.last_objects = sender.carries_any();
    else control.last_objects = tiles_left == 0 ? sender.rest_of_batch() : 0;
    if (tiles_left > 0) start_tile();
  }

 private:
  GEMM_SHARED int operand_steps(int index) const {
    const Job &job = tile.job;
    if (!kFused || !job.ends || job.rows == 0) return 0;
    const Operand operand = job.operands[index];
    return operand.broadcast == Broadcast::absent ? 0 : Steps::operand_steps(job, operand);
  }

  GEMM_SHARED void start_tile() {
    if (tile.job.begins) tile.start_sums();
    phase = kProducts;
    steps_left = tile.job.product_steps;
    steps.start_tile();
    plan_step();
  }

  GEMM_SHARED void plan_step() {
    if (phase == kProducts) steps.plan_product(tile, control);
    else if constexpr (kFused) steps.plan_operand(tile, tile.job.operands[phase], control);
  }

  GEMM_SHARED void end_phases() {
    while (steps_left == 0 && phase < kOperands) end_phase();
    if (steps_left > 0) plan_step();
  }

  void end_phase() {
    ++phase;
    if (!tile.job.ends) return;
    if (phase == 0) tile.finish_sums();
    if constexpr (kFused)
      post::run(tile.job, 2 * phase, tile.sums, tile.shape.sums(), tile.post_scratch);
    if (phase < kOperands) {
      steps_left = operand_steps(phase);
      steps.start_operand();
    } else {
      output::to_rows(tile.job, tile.sums, tile.shape, tile.pitch(), tile.output_scratch);
      sender.start_tile(tile.sums, tile.share(), control);
    }
  }
};

static_assert(sizeof(Core) <= GEMM_STATE_BYTES);

Core &enter(int32_t *state) {
  floats::set_modes();
  return *reinterpret_cast<Core *>(state);
}

uint8_t *bytes_of(int32_t *object) { return reinterpret_cast<uint8_t *>(object); }

}  // namespace
}  // namespace gemm

extern "C" {

void gemm_start(const int32_t *__restrict header, int32_t *__restrict state, int32_t core) {
  gemm::enter(state).start_job(header, core);
}

#if GEMM_SQUARE && GEMM_BLOCK_FLOAT
void gemm_convert(int32_t *__restrict a, int32_t *__restrict b, int32_t *__restrict state) {
  auto &core = gemm::enter(state);
  core.steps.convert<true>(core.tile, gemm::bytes_of(a));
  core.steps.convert<false>(core.tile, gemm::bytes_of(b));
}

void gemm_add_converted(int32_t *state) {
  auto &core = gemm::enter(state);
  core.steps.add_converted(core.tile);
  core.end_paired_step();
}
#elif GEMM_SQUARE
void gemm_add_objects(int32_t *__restrict a, int32_t *__restrict b, int32_t *__restrict state) {
  auto &core = gemm::enter(state);
  core.steps.add_objects(core.tile, gemm::bytes_of(a), gemm::bytes_of(b));
  core.end_paired_step();
}
#endif

void gemm_take_column(int32_t *__restrict object, int32_t *__restrict state) {
  auto &core = gemm::enter(state);
  core.steps.take_column(core.tile, gemm::bytes_of(object), core.phase);
}

void gemm_take_row(int32_t *__restrict object, int32_t *__restrict state) {
  auto &core = gemm::enter(state);
  core.steps.take_row(core.tile, gemm::bytes_of(object));
}

void gemm_step(int32_t *state) { gemm::enter(state).step(); }

void gemm_pack(int32_t *__restrict object, int32_t *__restrict state) {
  auto &core = gemm::enter(state);
  core.sender.pack(core.tile.sums, object);
}

void gemm_relay(const int32_t *__restrict above, int32_t *__restrict object,
                int32_t *__restrict state) {
  gemm::enter(state).sender.relay(above, object);
}

void gemm_keep(const int32_t *__restrict above, int32_t *__restrict state) {
  gemm::enter(state).sender.keep(above);
}

void gemm_end_tile(int32_t *state) { gemm::enter(state).end_tile(); }

void gemm_emit(int32_t *__restrict object, int32_t *__restrict state) {
  gemm::enter(state).sender.emit(object);
}
}

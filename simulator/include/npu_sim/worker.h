// What the engine offers to a translated core body. It includes little, as every program compiles
// it.
#pragma once

#include "npu_sim/hooks.h"

#ifdef _WIN32
#define NPU_SIM_EXPORT extern "C" __declspec(dllexport)
#else
#define NPU_SIM_EXPORT extern "C" [[gnu::visibility("default")]]
#endif

namespace npu_sim {

// Why a body returned. Its next call carries on from there.
enum class Pause { blocked, yielded, ended };

// The values of mlir-aie's LockAction.
enum class LockAction { acquire_equal, release, acquire_at_least };

// A memref: the index of a buffer in the netlist.
using BufferId = int32_t;

// Ports, buffers and locks are numbered per core, so that identical bodies are compiled once.
// A call that breaks a rule does not return.
class Worker {
public:
    // Storage for the body's values: zero at first, and kept while the program is loaded.
    virtual void *frame(size_t bytes) = 0;

    // False means that the body must pause and try again.
    virtual bool acquire(int port, int count) = 0;
    virtual bool use_lock(int lock, LockAction action, int value) = 0;
    virtual void release(int port, int count) = 0;

    virtual BufferId object(int port, int index) = 0;
    virtual BufferId buffer(int index) = 0;
    virtual void *element(BufferId buffer, int64_t index, int64_t element_bytes) = 0;

    // A kernel call is enter, an argument for each memref, the call itself, and leave.
    virtual void enter(const char *kernel) = 0;
    virtual void *argument(BufferId buffer) = 0;
    virtual void leave() = 0;

    virtual void refuse_access(const void *address, size_t bytes, size_t alignment,
                               Access access) = 0;
    virtual void fault(const char *rule) = 0;

    Core registers;
    const uint64_t *cycles = nullptr; // while the body runs, when `registers` is out of date

protected:
    ~Worker() = default;
};

using Body = Pause (*)(Worker &);

} // namespace npu_sim

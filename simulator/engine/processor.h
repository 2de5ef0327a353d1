// A core: runs its translated body, and checks what the body asks of FIFOs and memory.
#pragma once

#include "tile_memory.h"
#include "escape.h"
#include "lock.h"

namespace npu_sim {

class Processor final : public Agent, public Worker {
public:
    Processor(Table &table, Body body, TileMemory &memory, std::deque<Lock> &locks)
        : name_(table.string()), body_(body), memory_(memory) {
        registers = memory.reset_registers();
        table.each([&] {
            Port &port = ports_.emplace_back(Port{table.string(), table.number() != 0,
                                                  &locks[table.number()], &locks[table.number()],
                                                  table.number()});
            table.each([&] { port.objects.push_back(table.number()); });
            port.releases->releaser = this;
        });
        table.each([&] { buffers_.push_back(table.number()); });
        table.each([&] { locks_.push_back(&locks[table.number()]); });
    }

    bool act() override {
        if (pause_ == Pause::ended)
            return false;
        if (setjmp(escape_.target) != 0) {
            Escape::armed = nullptr;
            report_escape();
        }
        Escape::armed = &escape_;
        pause_ = body_(*this);
        Escape::armed = nullptr;
        return pause_ == Pause::yielded;
    }

    Blockage blockage() const override {
        if (pause_ == Pause::ended)
            return {text(name_, " has ended"), nullptr};
        if (!wanted_port_)
            return {text(name_, " waits for ", wanted_lock_->name), nullptr};
        return {text(name_, " waits for ",
                     wanted_port_->consumes ? "an object from " : "a free object of ",
                     wanted_port_->name),
                wanted_port_->acquires->releaser};
    }

    void start_run() {
        clock_ = {};
        noted_cycles_ = registers.cycles;
    }

    void check_drained() const {
        for (const Port &port : ports_)
            if (port.consumes && port.held > 0)
                fail("data is left in ", port.name, " after the run: ", name_, " still holds ",
                     port.held, " object(s)");
    }

    void *frame(size_t bytes) override {
        frame_.resize(bytes / sizeof(uint64_t) + 1);
        return frame_.data();
    }

    // `count` includes the objects that the core already holds.
    bool acquire(int index, int count) override {
        Port &port = ports_[index];
        if (count <= port.held)
            return true;
        wanted_port_ = &port;
        note_work();
        if (!port.acquires->acquire((count - port.held) * port.tokens, *this, clock_))
            return false;
        for (; port.held < count; ++port.held) {
            Buffer &buffer = memory_[port.object(port.held)];
            buffer.holder = this;
            memory_.open(buffer);
        }
        return true;
    }

    void release(int index, int count) override {
        Port &port = ports_[index];
        note_work();
        checked([&] {
            if (count > port.held)
                fail("it releases ", count, " object(s) of ", port.name, " and holds ", port.held);
            for (int left = count; left > 0; --left, --port.held) {
                Buffer &buffer = memory_[port.object(0)];
                buffer.holder = nullptr;
                memory_.close(buffer);
                port.oldest = (port.oldest + 1) % port.objects.size();
            }
            port.releases->release(count * port.tokens, *this, clock_);
        });
    }

    bool use_lock(int index, LockAction action, int value) override {
        Lock &lock = *locks_[index];
        wanted_port_ = nullptr;
        wanted_lock_ = &lock;
        note_work();
        checked([&] {
            if (value < 0)
                fail("it uses ", lock.name, " with the negative value ", value);
        });
        if (action == LockAction::acquire_equal)
            return lock.await_value(value, *this);
        if (action == LockAction::acquire_at_least)
            return lock.acquire(value, *this, clock_);
        checked([&] { lock.release(value, *this, clock_); });
        return true;
    }

    BufferId object(int port, int index) override { return ports_[port].object(index); }
    BufferId buffer(int index) override { return buffers_[index]; }

    void *element(BufferId id, int64_t index, int64_t element_bytes) override {
        const Buffer &buffer = held(id);
        checked([&] {
            if (index < 0 || index >= buffer.bytes / element_bytes)
                fail("element ", index, " is out of bounds of ", buffer.name, ", which has ",
                     buffer.bytes / element_bytes);
        });
        return buffer.data + index * element_bytes;
    }

    void enter(const char *kernel) override { escape_.kernel = kernel; }

    void *argument(BufferId id) override {
        arguments_.push_back(&held(id));
        return arguments_.back()->data;
    }

    // Scalar stores are not checked as they happen, but one that just misses its buffer leaves a
    // mark.
    void leave() override {
        checked([&] {
            for (const Buffer *buffer : arguments_)
                if (std::string stray = memory_.stray_store(*buffer, TileMemory::line_bytes);
                    !stray.empty())
                    fail(stray);
        });
        arguments_.clear();
        escape_.kernel = nullptr;
    }

    void refuse_access(const void *address, size_t bytes, size_t alignment,
                       Access access) override {
        checked([&] {
            const char *const kinds[] = {"load", "store", "load (the window of an unaligned one)",
                                         "store (the window of an unaligned one)"};
            const std::string what =
                text("a ", bytes, "-byte vector ", kinds[static_cast<int>(access)]);
            const Buffer *buffer = memory_.nearest(address);
            const int64_t offset = buffer ? static_cast<const char *>(address) - buffer->data : 0;
            const std::string where =
                buffer ? text(" at byte ", offset, " of ", buffer->name) : " of a local array";
            if (reinterpret_cast<uintptr_t>(address) % alignment != 0)
                fail(what, where, " is misaligned: it needs ", alignment,
                     " bytes, and the chip drops the low address bits",
                     buffer && buffer->line_offset % alignment
                         ? "; make the stack and every buffer a multiple of 64 bytes"
                         : "");
            if (offset < 0 || offset + static_cast<int64_t>(bytes) > buffer->bytes)
                fail(what, where, " is out of bounds: the buffer has ", buffer->bytes, " bytes");
            fail(what, where, " touches an object that the core does not hold");
        });
    }

    void fault(const char *rule) override {
        checked([&] { fail(rule); });
    }

private:
    struct Port {
        std::string name;
        bool consumes;
        Lock *acquires;
        Lock *releases;
        int64_t tokens; // per object
        std::vector<BufferId> objects = {};
        size_t oldest = 0;
        int held = 0;

        BufferId object(int index) const { return objects[(oldest + index) % objects.size()]; }
    };

    void note_work() {
        track.work(*cycles - noted_cycles_);
        noted_cycles_ = *cycles;
    }

    // Runs engine code on behalf of the body, and turns its fault into a jump over the body.
    template <typename Check> void checked(Check check) {
        try {
            return check();
        } catch (Fault &fault) {
            broken_rule_ = std::move(fault.message);
        }
        escape_.take();
    }

    const Buffer &held(BufferId id) {
        const Buffer &buffer = memory_[id];
        checked([&] {
            if (buffer.is_object && buffer.holder != this)
                fail("it uses ", buffer.name, ", which the core does not hold");
        });
        return buffer;
    }

    [[noreturn]] void report_escape() const {
        const char *const kernel = escape_.kernel;
        const std::string who = kernel ? text(name_, ", in ", kernel) : name_;
        fail(who, ": ", escape_.cause ? escape_.cause : broken_rule_.c_str());
    }

    const std::string name_;
    const Body body_;
    TileMemory &memory_;
    std::vector<Port> ports_;
    std::vector<BufferId> buffers_;
    std::vector<Lock *> locks_;

    std::vector<uint64_t> frame_;
    Pause pause_ = Pause::yielded;
    VectorClock clock_;
    uint64_t noted_cycles_ = 0;
    const Port *wanted_port_ = nullptr;
    const Lock *wanted_lock_ = nullptr;
    std::vector<const Buffer *> arguments_;
    Escape escape_;
    std::string broken_rule_;
};

} // namespace npu_sim

// Gets out of a core's code when it breaks a rule or crashes.
//
// An exception cannot pass a noexcept kernel or leave a signal handler, so this jumps. Only the
// frames of a core are skipped, and they own nothing.
#pragma once

#include <csetjmp>
#include <csignal>
#include <initializer_list>

namespace npu_sim {

struct Escape {
    std::jmp_buf target;
    const char *volatile crash = nullptr; // its cause, or null for a broken rule

    // Set while this thread is in a core's code.
    static inline thread_local Escape *armed = nullptr;

    [[noreturn]] void take() { std::longjmp(target, 1); }
};

#ifdef _WIN32

inline void catch_crashes() {}

#else

inline struct sigaction earlier_handlers[NSIG];

inline const char *cause_of(int signal) {
    if (signal == SIGFPE)
        return "an integer division by zero or overflow";
    return signal == SIGSEGV || signal == SIGBUS ? "an access far outside its buffers" : "a trap";
}

inline void on_crash(int signal) {
    if (Escape *escape = Escape::armed) {
        escape->crash = cause_of(signal);
        escape->take();
    }
    // The crash is not a core's, so it goes to whoever had the signal before.
    sigaction(signal, &earlier_handlers[signal], nullptr);
    raise(signal);
}

// Call it once.
inline void catch_crashes() {
    for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP}) {
        struct sigaction handler = {};
        handler.sa_handler = on_crash;
        handler.sa_flags = SA_NODEFER | SA_ONSTACK;
        sigaction(signal, &handler, &earlier_handlers[signal]);
    }
}

#endif

} // namespace npu_sim

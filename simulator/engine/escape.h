// Gets out of a core's code when it breaks a rule, crashes or never returns.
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
    const char *volatile cause = nullptr;  // null for a broken rule
    const char *volatile kernel = nullptr; // that the core is in

    // Set while this thread is in a core's code.
    static inline thread_local Escape *armed = nullptr;
    // Since the engine last gave Python a turn.
    static inline volatile std::sig_atomic_t interrupted = false;

    [[noreturn]] void take(const char *signalled = nullptr) {
        cause = signalled;
        std::longjmp(target, 1);
    }
};

#ifdef _WIN32

inline void catch_signals() {}

#else

inline struct sigaction earlier_handlers[NSIG];

inline void pass_on(int signal, siginfo_t *info, void *context) {
    const struct sigaction &earlier = earlier_handlers[signal];
    if (earlier.sa_handler == SIG_DFL) {
        sigaction(signal, &earlier, nullptr);
        raise(signal);
    } else if (earlier.sa_flags & SA_SIGINFO) {
        earlier.sa_sigaction(signal, info, context);
    } else {
        earlier.sa_handler(signal);
    }
}

inline void on_crash(int signal, siginfo_t *info, void *context) {
    if (!Escape::armed)
        return pass_on(signal, info, context);
    if (signal == SIGFPE)
        Escape::armed->take("it crashed on an integer division by zero or overflow");
    if (signal == SIGSEGV || signal == SIGBUS)
        Escape::armed->take("it crashed on an access far outside its buffers");
    Escape::armed->take("it crashed on a trap");
}

// A second Ctrl-C before Python has seen the first means that a kernel is stuck.
inline void on_interrupt(int signal, siginfo_t *info, void *context) {
    pass_on(signal, info, context);
    if (Escape::interrupted && Escape::armed && Escape::armed->kernel)
        Escape::armed->take("it was interrupted");
    Escape::interrupted = true;
}

// Call it once.
inline void catch_signals() {
    for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGINT}) {
        sigaction(signal, nullptr, &earlier_handlers[signal]);
        struct sigaction handler = {};
        handler.sa_sigaction = signal == SIGINT ? on_interrupt : on_crash;
        handler.sa_flags =
            SA_SIGINFO | SA_NODEFER | SA_ONSTACK | (earlier_handlers[signal].sa_flags & SA_RESTART);
        if (earlier_handlers[signal].sa_handler != SIG_IGN)
            sigaction(signal, &handler, nullptr);
    }
}

#endif

} // namespace npu_sim

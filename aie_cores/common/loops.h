// What the core compiler needs to know to overlap the iterations of a loop.
#pragma once

#define LOOP_PRAGMA(text) _Pragma(#text)

// Promises that the loop after it runs at least `trips` times. Peano overlaps at most as many
// iterations as it knows there are, so a loop with a run-time count and no promise is not
// pipelined. Breaking the promise gives wrong results on the chip; a timed simulation stops on it.
// A pipelined loop is larger, so a build whose code does not fit defines NO_LOOP_PROMISES.
#if defined(__AIECC__) && !defined(NO_LOOP_PROMISES)
#define LOOP_AT_LEAST(trips) LOOP_PRAGMA(clang loop min_iteration_count(trips))
#else
#define LOOP_AT_LEAST(trips)
#endif

// Keeps the loop after it as one copy. Peano unrolls small loops of a constant count, up to 32
// times, which program memory seldom has room for.
#define LOOP_ROLLED LOOP_PRAGMA(GCC unroll 1)

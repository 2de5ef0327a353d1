"""Shows whether the simulator's builds overlap."""

import threading

from npu_ops.simulator import device as simulator


def build_in_pairs(monkeypatch):
    """Each program counts as built when first asked for, and then waits for another's build."""
    cached_image, both_building, seen = simulator.cached_image, threading.Barrier(2), set()

    def built_the_first_time(program, kind):
        if is_new := program not in seen:
            seen.add(program)
            both_building.wait(timeout=60)
        return cached_image(program, kind)._replace(built=is_new)

    monkeypatch.setattr(simulator, "cached_image", built_the_first_time)

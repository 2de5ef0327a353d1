"""Splits work into runs that end before the driver's time-out and fit its instruction heap."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, RUN_TRANSFER_BUDGET

Work = TypeVar("Work")


def within_budget(
    work: Iterable[Work], cost: Callable[[Work], tuple[float, float]]
) -> Iterator[list[Work]]:
    """The work in order, in as few runs as can be. `cost` gives an item's cycles and transfers.

    An item that is past the budget by itself gets a run of its own.
    """
    run: list[Work] = []
    cycles = transfers = 0.0
    for item in work:
        more_cycles, more_transfers = cost(item)
        cycles, transfers = cycles + more_cycles, transfers + more_transfers
        if run and (cycles > RUN_CYCLE_BUDGET or transfers > RUN_TRANSFER_BUDGET):
            yield run
            run, cycles, transfers = [], more_cycles, more_transfers
        run.append(item)
    if run:
        yield run

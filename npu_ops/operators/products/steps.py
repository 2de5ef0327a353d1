"""Chooses a product's variant, and adds its steps: any packing, the product, any sum of parts."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from npu_ops.designs.gemm.commands.control import Index
from npu_ops.designs.gemm.few_rows.layout import MOST_ROWS, best_row_tiling
from npu_ops.designs.gemm.few_rows.plan import FewRows
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.products.packing import Packing, block, packing_cycles, packings_for
from npu_ops.designs.gemm.products.plan import described, plan_of
from npu_ops.designs.gemm.products.spec import Packed, Product, is_transposed
from npu_ops.designs.gemm.products.split import split_k
from npu_ops.designs.gemm.products.tiles import Tiles
from npu_ops.designs.gemm.products.tiling import Estimate, best_in_place, best_tiling
from npu_ops.designs.gemm.products.variants import BLOCKED, DIRECT, FEW_ROWS, SPLIT_K, VARIANTS
from npu_ops.designs.gemm.scheduling.rounds import Round
from npu_ops.hardware.formats import BF16, U8
from npu_ops.hardware.views import View, as_operands
from npu_ops.limits import MAX_TENSOR_BYTES
from npu_ops.operators.lines import Staged, without_repeats
from npu_ops.operators.packed import add_packing
from npu_ops.pipeline.lowering import HostTask, Lowering, Refusal
from npu_ops.runtime.plan import Choice

# Between two steps of a run.
_BARRIER_CYCLES = 30_000
# A run's cycles are estimated on the safe side of the driver's time-out.
_MARGIN = 2
# A weight this wide has a group for each of four streams, which is as fast as DRAM reads.
_STREAMED_COLUMNS = 512

_Job = tuple[Product, Callable[[Product], Iterable[Round]]]


class _Option(NamedTuple):
    cycles: float
    add: Callable[[Choice], None]


class ProductSteps:
    def __init__(
        self,
        operator: str,
        lowering: Lowering,
        kernel: Kernel,
        product: Product,
        factors: tuple[Staged, Staged],
    ) -> None:
        self._operator, self._lowering, self._kernel = operator, lowering, kernel
        self._product, self._factors = product, factors

    def add(self, forced: str | None) -> Refusal | None:
        weigh = {DIRECT: self._direct, BLOCKED: self._blocked, SPLIT_K: self._split}
        weigh[FEW_ROWS] = self._few_rows
        rows, columns = self._product.out.shape[-2:]
        is_token = self._kernel.dtype == BF16 and rows <= MOST_ROWS and columns >= _STREAMED_COLUMNS
        options, reasons = {}, {}
        for variant in VARIANTS:
            if forced not in (None, variant.name):
                continue
            if reason := variant.refusal((self._kernel, self._product), self._kernel.chip):
                reasons[variant.name] = reason
            elif FEW_ROWS.name in options and is_token:
                reasons[variant.name] = f"comes after {FEW_ROWS.name}"
            elif math.isinf((option := weigh[variant]()).cycles):
                reasons[variant.name] = "has no room in a core for these sums and post-ops"
            else:
                options[variant.name] = option
        if not options:
            listed = "; ".join(f"variant {name} {reason}" for name, reason in reasons.items())
            return Refusal(f"{self._operator}: on {self._kernel.chip.name}, {listed}")
        best = min(options, key=lambda name: options[name].cycles)
        reasons |= {name: "is slower by estimate" for name in options if name != best}
        options[best].add(Choice(best, reasons))
        return None

    def _direct(self) -> _Option:
        estimate = best_tiling(self._kernel, self._product)

        def add(choice: Choice) -> None:
            self._stage()
            self._multiply([(self._product, estimate)], choice)

        return _Option(estimate.cycles, add)

    def _few_rows(self) -> _Option:
        kernel, tiling = self._kernel, best_row_tiling(self._kernel, self._product)

        def add(choice: Choice) -> None:
            assert tiling
            self._stage()
            job = self._product, lambda each: FewRows(kernel, each, tiling).rounds()
            self._run([job], choice, str(tiling))

        return _Option(tiling.cycles if tiling else math.inf, add)

    def _split(self) -> _Option:
        def option(count: int) -> _Option:
            split = split_k(kernel, self._product, count, self._lowering.empty)
            steps = [[(each, best_tiling(kernel, each)) for each in jobs] for jobs in split]

            def add(choice: Choice) -> None:
                self._stage()
                for jobs in steps:
                    self._multiply(jobs, choice, is_product=jobs is steps[0])

            cycles = sum(estimate.cycles for jobs in steps for _, estimate in jobs)
            return _Option(cycles + _BARRIER_CYCLES * (len(steps) - 1), add)

        kernel = self._kernel
        counts = kernel.chip.cores, kernel.chip.columns
        return min(map(option, counts), key=lambda each: each.cycles)

    def _blocked(self) -> _Option:
        kernel, product = self._kernel, self._product
        estimate = best_in_place(kernel, product)
        packings = packings_for(kernel, estimate.tiling)
        (a, a_step), (b, b_step) = (
            self._packing(*each) for each in zip(product[:2], self._factors, packings, strict=True)
        )

        def add(choice: Choice) -> None:
            a_step.add(choice)
            b_step.add(choice)
            self._multiply([(product._replace(a=a, b=b), estimate)], choice)

        return _Option(a_step.cycles + b_step.cycles + estimate.cycles, add)

    def _packing(
        self, operand: View | Packed | None, staged: Staged, packing: Packing
    ) -> tuple[Packed, _Option]:
        """The packed operand, and the step that makes it."""
        kernel, lowering, product = self._kernel, self._lowering, self._product
        if isinstance(operand, Packed) and operand.converted == kernel.converts:
            return operand, _Option(0, lambda _: None)
        own = 4 if isinstance(operand, Packed) else 3
        source = without_repeats(staged.view, kept_axes=own)
        sizes = product.out.shape[-2 if packing.role is Index.A else -1], product.channels
        shape = packing.shape((*source.shape[:-own], sizes[0], 1, sizes[1]), kernel.dtype)
        target = lowering.empty(shape, U8)
        packed = packing.of(target.broadcast_to((*product.out.shape[:-3], *shape[-4:])))

        def on_host(_: Choice) -> None:
            lines = staged.source[(*map(slice, source.shape[:-3]), 0, slice(None), None)]
            task = partial(block, packing=packing)
            lowering.tasks.append(HostTask(task, (target,), (lines,), copied_bytes=target.nbytes))

        def on_array(choice: Choice) -> None:
            staged.made(lowering)
            read = operand._replace(view=source) if isinstance(operand, Packed) else source
            add_packing(lowering, kernel, read, target, packing, sizes, choice)

        if target.nbytes > MAX_TENSOR_BYTES:
            return packed, _Option(math.inf, on_array)
        # The copy that it needs anyway can block it, and is quick if it need not transpose it.
        is_in_order = is_transposed(source) == (packing.role is Index.B)
        if staged.pending and is_in_order and not kernel.converts:
            return packed, _Option(_BARRIER_CYCLES, on_host)
        return packed, _Option(packing_cycles(kernel, source.nbytes, target.nbytes), on_array)

    def _stage(self) -> None:
        for factor in self._factors:
            factor.made(self._lowering)

    def _multiply(
        self, jobs: Sequence[tuple[Product, Estimate]], choice: Choice, is_product: bool = True
    ) -> None:
        def rounds(estimate: Estimate, product: Product) -> Iterable[Round]:
            _, cycles, tiling = estimate
            return Tiles(self._kernel, product, tiling).rounds(_MARGIN * cycles)

        planners = [(product, partial(rounds, estimate)) for product, estimate in jobs]
        self._run(planners, choice, described(jobs[0][1].tiling), is_product)

    def _run(
        self, jobs: Sequence[_Job], choice: Choice, description: str, is_product: bool = True
    ) -> None:
        views: list[View] = []

        def numbered(view: View) -> View:
            views.append(without_repeats(view))
            return as_operands(view, first=len(views))[0]

        rounds = [planner(product.with_views(numbered)) for product, planner in jobs]
        plan = plan_of(self._kernel, itertools.chain(*rounds), choice, description)
        if is_product:
            whole = self._product
            plan = replace(
                plan,
                needed_read_bytes=whole.needed_read_bytes,
                needed_write_bytes=whole.out.nbytes,
                multiply_adds=whole.out.size * whole.depth,
            )
        self._lowering.run(plan, views)

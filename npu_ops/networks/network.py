"""Runs a network's parts in turn, and decides where each node runs."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from npu_ops.devices import get_device
from npu_ops.networks.array_part import ArrayPart
from npu_ops.networks.framework import Framework, Options, Runner
from npu_ops.networks.graph import Node, Refusal
from npu_ops.networks.indexing_part import run_indexing
from npu_ops.networks.parts import Part, cut
from npu_ops.networks.report import open_report, untimed
from npu_ops.networks.timing import best_time_us, cpu_time_us, least_array_us
from npu_ops.pipeline.executable import dry_run
from npu_ops.pipeline.lowering import Operation
from npu_ops.runtime.profiling import profile
from npu_ops.toolchain.program import ArrayProgram

_SLOWER = 'it is quicker on the CPU; placement="array" would send it to the array'


@dataclass
class _Step:
    part: Part
    finished: list[str]  # the values that no later part reads
    runner: Runner | None = None


class _Plan(NamedTuple):
    steps: Sequence[_Step] | None  # None leaves the whole model to its framework
    refused: Mapping[Node, str]


class Network:
    """Shapes and types are known only in a run, so the first run finds what the array refuses."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Collection[str],
        framework: Framework,
        options: Options,
    ) -> None:
        self._nodes, self._outputs = nodes, outputs
        self._framework, self._options = framework, options
        self._runners: dict[Part, Runner] = {}
        self._operations: dict[Part, list[Operation]] = {}
        self._plans = {0: self._plan({})}  # by `_size_class`
        made = {name for node in nodes for name in node.outputs}
        read = {name for node in nodes for name in node.inputs}
        self._inputs = read.difference(made, framework.constants)
        self._has_run = False

    def prepare(self) -> None:
        """Make now what the first run would make before it knows any shape."""
        for step in self._plans[0].steps or ():
            self._runner(step.part)

    def programs(self, values: dict[str, Any]) -> list[ArrayProgram]:
        """Those that a run on these values needs, found without running anything on the array."""
        return self._programs(self._plans[0], values)

    def _programs(self, plan: _Plan, values: dict[str, Any]) -> list[ArrayProgram]:
        with untimed(), self._framework.trial(values) as spare_values:
            while True:
                known = len(self._operations)
                with dry_run() as programs:
                    self._run(plan, spare_values(), is_dry=True)
                # A part may move to the program of a part that was traced after it.
                if len(self._operations) in (known, 1):
                    return [*dict.fromkeys(programs)]

    def run(self, values: dict[str, Any]) -> None:
        """Add the outputs to `values`, and drop each other value after its last use."""
        size = self._size_class(values) if self._options.placement == "fastest" else 0
        if size not in self._plans:
            self._keep(size, self._fastest(values))
        elif not self._has_run:
            self._build_all(self._plans[size], values)
        plan = self._plans[size]
        if report := open_report():
            report.placement = self._options.placement
            if plan.steps is None:
                _report_on_cpu(self._nodes, plan.refused)
            if report.timed:
                whole = self._framework.whole if plan.steps else lambda: self._whole
                with untimed(), self._framework.trial(values) as spare_values:
                    report.add_cpu_us(cpu_time_us(whole, spare_values))
            refused = report.time(partial(self._run, plan, values))
        else:
            refused = self._run(plan, values)
        # Bad input is refused too, but then the framework raises, and nothing is remembered.
        if refused is not plan.refused:
            self._keep(size, self._plan(refused))
        self._has_run = True

    def _build_all(self, plan: _Plan, values: dict[str, Any]) -> None:
        report = open_report()
        programs = self._programs(plan, values)
        with untimed(), profile(timed=bool(report and report.timed)):
            get_device(self._options.device).build_all(programs)

    def _run(
        self,
        plan: _Plan,
        values: dict[str, Any],
        slower: set[Node] | None = None,
        *,
        is_dry: bool = False,
    ) -> Mapping[Node, str]:
        """Give all refusals so far. `slower` gains the nodes of parts that would lose."""
        refused = plan.refused
        if plan.steps is None:
            self._whole(values)
            return refused
        to_run = [*reversed(plan.steps)]
        while _reaches_array(to_run) if is_dry and slower is None else to_run:
            step = to_run[-1]
            step.runner = step.runner or self._runner(step.part)
            refusal = step.runner(values)
            if refusal and not step.part.is_indexing:
                refused = {**refused, refusal.node: refusal.reason}
                left = {node for each in to_run for node in each.part.nodes}
                to_run = self._cut([node for node in self._nodes if node in left], refused)[::-1]
                continue
            if refusal:
                # The reason may lie in the values, so the next run asks the array again.
                self._instead_on_cpu(step.part, refusal, values)
            elif not step.part.on_array:
                _report_on_cpu(step.part.nodes, refused)
            elif is_dry:
                if slower is not None and self._would_lose(step, values):
                    slower.update(step.part.nodes)
                if slower is not None or _reaches_array(to_run[:-1]):
                    self._fill_in_from_cpu(step.part, values)
            for name in to_run.pop().finished:
                values.pop(name, None)
        return refused

    def _instead_on_cpu(self, part: Part, refusal: Refusal, values: dict[str, Any]) -> None:
        try:
            self._runner(part._replace(on_array=False))(values)
        except ValueError as error:
            raise ValueError(f"{error}; nor can the array run it: {refusal.reason}") from None
        _report_on_cpu(part.nodes, {refusal.node: refusal.reason})

    def _fill_in_from_cpu(self, part: Part, values: dict[str, Any]) -> None:
        """Later shapes, indices and loops may depend on the values that a dry run leaves out."""
        framework, computed = self._framework, values.copy()
        # The zeros stay where the framework lacks something that the array has.
        with suppress(ValueError):
            framework.on_cpu(part._replace(on_array=False))(computed)
            for name in part.outputs:
                np.copyto(framework.to_array(values[name]), framework.to_array(computed[name]))

    def _size_class(self, values: Mapping[str, Any]) -> int:
        """Inputs whose sizes are within a factor of two share a placement. It is never 0."""
        sizes = [math.prod(getattr(values[name], "shape", ())) for name in self._inputs]
        return max(1, sum(sizes)).bit_length()

    def _fastest(self, values: dict[str, Any]) -> _Plan:
        """The array's times are estimated. The CPU's are measured, as no estimate suits all."""
        slower: set[Node] = set()
        with untimed(), self._framework.trial(values) as spare_values, dry_run():
            refused = self._run(self._plans[0], spare_values(), slower, is_dry=True)
        self._plans[0] = self._plan(refused)
        with untimed():
            plan = self._plan({**refused, **dict.fromkeys(slower, _SLOWER)})
        on_array = [n for step in plan.steps or () if step.part.on_array for n in step.part.nodes]
        if on_array:
            self._build_all(plan, values)
        # Parts that win alone may lose together, to context switches or the framework's fusions.
        with untimed(), self._framework.trial(values) as spare_values:
            cpu_us = cpu_time_us(self._framework.whole, spare_values)
            if cpu_us is None or (
                on_array and best_time_us(partial(self._run, plan), spare_values) < cpu_us
            ):
                return plan
        return _Plan(None, {**plan.refused, **dict.fromkeys(on_array, _SLOWER)})

    def _would_lose(self, step: _Step, values: dict[str, Any]) -> bool:
        on_cpu = partial(self._framework.on_cpu, step.part._replace(on_array=False))
        cpu_us = cpu_time_us(on_cpu, values.copy)
        plans = step.runner.plans if isinstance(step.runner, ArrayPart) else ()
        return cpu_us is not None and cpu_us < least_array_us(plans)

    def _plan(self, refused: Mapping[Node, str]) -> _Plan:
        return _Plan(self._cut(self._nodes, refused), refused)

    def _keep(self, size: int, plan: _Plan) -> None:
        self._plans[size] = plan
        parts = [step.part for each in [*self._plans.values()] for step in each.steps or ()]
        self._runners = {part: self._runners[part] for part in parts if part in self._runners}

    def _cut(self, nodes: Sequence[Node], refused: Collection[Node]) -> list[_Step]:
        with untimed():
            steps = [_Step(part, []) for part in cut(nodes, self._outputs, refused)]
        last_readers = {name: step for step in steps for name in step.part.inputs}
        # A constant outlasts its readers, as it may have views.
        origins = {view.origin for view in self._framework.views.values()}
        for name, step in last_readers.items():
            if name not in self._outputs and name not in origins:
                step.finished.append(name)
        return steps

    @cached_property
    def _whole(self) -> Runner:
        with untimed():
            return self._framework.whole()

    def _runner(self, part: Part) -> Runner:
        if (runner := self._runners.get(part)) is None:
            if part.is_indexing:
                runner = partial(run_indexing, part, self._framework, self._options)
            elif part.on_array:
                runner = ArrayPart(part, self._framework, self._options, self._operations)
            else:
                with untimed():
                    runner = self._framework.on_cpu(part)
            self._runners[part] = runner
        return runner


def _reaches_array(to_run: Sequence[_Step]) -> bool:
    """Whether a dry run goes on. It must not repeat an effect, such as a custom operator's."""
    for step in reversed(to_run):
        if step.part.on_array:
            return True
        if any(node.has_effects for node in step.part.nodes):
            break
    return False


def _report_on_cpu(nodes: Sequence[Node], refused: Mapping[Node, str]) -> None:
    if report := open_report():
        with untimed():
            for node in nodes:
                report.add_on_cpu(node, refused.get(node, node.cpu_reason))

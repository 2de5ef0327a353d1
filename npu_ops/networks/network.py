"""Runs a network's parts in turn, and cuts it anew when the array refuses a node."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from npu_ops.networks.array_part import ArrayPart
from npu_ops.networks.framework import Framework, Options, Runner
from npu_ops.networks.graph import Node, Refusal
from npu_ops.networks.indexing_part import run_indexing
from npu_ops.networks.parts import Part, cut
from npu_ops.networks.report import open_report, untimed
from npu_ops.pipeline.lowering import Operation


@dataclass
class _Step:
    part: Part
    finished: list[str]  # the values that no later part reads
    runner: Runner | None = None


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
        self._keep({})

    def prepare(self) -> None:
        """Make now what the first run would make before it knows any shape."""
        for step in self._plan[0]:
            self._runner(step.part)

    def run(self, values: dict[str, Any]) -> None:
        """Add the outputs to `values`, and drop each other value after its last use."""
        if report := open_report():
            report.time(partial(self._run, values))
        else:
            self._run(values)

    def _run(self, values: dict[str, Any]) -> None:
        steps, known = self._plan
        refused, to_run = known, steps[::-1]
        while to_run:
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
                _report_on_cpu(step.part, refused)
            for name in to_run.pop().finished:
                values.pop(name, None)
        # Bad input is refused too, but then the framework raises, and nothing is remembered.
        if refused is not known:
            self._keep(refused)

    def _instead_on_cpu(self, part: Part, refusal: Refusal, values: dict[str, Any]) -> None:
        try:
            self._runner(part._replace(on_array=False))(values)
        except ValueError as error:
            raise ValueError(f"{error}; nor can the array run it: {refusal.reason}") from None
        _report_on_cpu(part, {refusal.node: refusal.reason})

    def _keep(self, refused: Mapping[Node, str]) -> None:
        steps = self._cut(self._nodes, refused)
        self._plan = steps, refused
        parts = [step.part for step in steps]
        self._runners = {part: self._runners[part] for part in parts if part in self._runners}

    def _cut(self, nodes: Sequence[Node], refused: Collection[Node]) -> list[_Step]:
        with untimed():
            steps = [_Step(part, []) for part in cut(nodes, self._outputs, refused)]
        last_readers = {name: step for step in steps for name in step.part.inputs}
        for name, step in last_readers.items():
            if name not in self._outputs:
                step.finished.append(name)
        return steps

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


def _report_on_cpu(part: Part, refused: Mapping[Node, str]) -> None:
    if report := open_report():
        with untimed():
            for node in part.nodes:
                report.add_on_cpu(node, refused.get(node, node.cpu_reason))

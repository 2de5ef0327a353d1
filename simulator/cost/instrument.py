"""Prices each block of the optimised IR, and makes it add its price to the core's counter."""

import re
from collections import ChainMap, defaultdict

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.sizes import round_up
from npu_ops.simulator.cost import constants as costs
from npu_ops.simulator.cost.breakdown import COUNTERS, CoreCosts, PricedBlock
from npu_ops.simulator.cost.ir import Block, Function, Statement, read_functions
from npu_ops.simulator.cost.loops import Loop, place_of
from npu_ops.simulator.cost.markers import call_bodies
from npu_ops.simulator.cost.ordering import is_local, roots_of
from npu_ops.simulator.cost.registers import SMALLEST_VECTOR_BITS, is_vector
from npu_ops.simulator.cost.scheduling import BlockCost, price
from npu_ops.simulator.cost.selection import Selector


def instrument(ir: str, chip: Chip, *, checks_accesses: bool) -> tuple[str, CoreCosts]:
    lines = ir.splitlines()
    before: dict[int, list[str]] = defaultdict(list)
    blocks: list[PricedBlock] = []
    function_bytes: dict[str, int] = {}
    regions: dict[Block, int] = {}
    functions = read_functions(lines)
    kernels = [function for function in functions.values() if function.is_entry]
    linked: dict[Function, dict[str, int]] = {}
    for function in _reachable(functions, kernels):
        selector = Selector(function, chip)
        entry = next(iter(function.blocks.values()))
        name, place = _place(function)
        code_bytes = 0
        for block in function.blocks.values():
            cost, loop = price(block, selector), selector.loops.get(block)
            head = loop.header if loop else entry
            for statement, added in _additions(block, loop, cost, len(blocks)):
                before[statement.line_number] += added
            for statement in block.statements if checks_accesses else ():
                before[statement.line_number] += _check_access(statement, selector)
            slots = ", ".join(f"{slot.value} {cycles}" for slot, cycles in cost.slots.items())
            owner, line = loop.place if loop else (name, place)
            region = regions.setdefault(head, len(regions))
            prices = cost.cycles, cost.entry_cycles, cost.bound, slots
            blocks.append(PricedBlock(region, owner, line, block is head, *prices))
            code_bytes += cost.code_bytes
        code_bytes = round_up(code_bytes, costs.CODE_ALIGNMENT)
        routines = filter(None, map(selector.routine, function.statements()))
        routine_bytes = dict.fromkeys(routines, costs.LIBRARY_ROUTINE_BYTES)
        function_bytes |= {name: function_bytes.get(name, 0) + code_bytes} | routine_bytes
        linked[function] = {function.name: code_bytes} | routine_bytes
    kernel_code = {
        kernel.name: dict(ChainMap(*(linked[each] for each in _reachable(functions, [kernel]))))
        for kernel in kernels
    }
    timed = [each for number, line in enumerate(lines) for each in (*before[number], line)]
    timed.append(f"@{COUNTERS} = global [{2 * len(blocks)} x i64] zeroinitializer")
    # The added calls have no source lines, so LLVM must be told to ignore the rest too.
    without_lines = (line.replace('"Debug Info Version"', '"was Debug Info"') for line in timed)
    return call_bodies(list(without_lines)), CoreCosts(blocks, function_bytes, kernel_code)


def _reachable(functions: dict[str, Function], kernels: list[Function]) -> list[Function]:
    """What the linker keeps: the kernels, and what they call."""
    reached = list(kernels)
    for function in reached:
        named = (n for each in function.statements() for n in re.findall(r"@([\w.$]+)", each.text))
        called = dict.fromkeys(functions[name] for name in named if name in functions)
        reached += [callee for callee in called if callee not in reached]
    return reached


def _place(function: Function) -> tuple[str, str]:
    location = next((s.attached["dbg"] for s in function.statements() if "dbg" in s.attached), None)
    while caller := function.metadata.field(location, "inlinedAt"):
        location = caller
    return place_of(function, location)


def _additions(
    block: Block, loop: Loop | None, cost: BlockCost, index: int
) -> list[tuple[Statement, list[str]]]:
    """Lines to put before statements of the block."""
    first = next(statement for statement in block.statements if statement.opcode != "phi")
    own = f"%npu.{index}"
    additions = [(first, [*_count(f"{own}.run", 2 * index, "1"), _add_cycles(str(cost.cycles))])]
    if loop and block is loop.header:
        lines = [
            _phi(f"{own}.starts", loop, "1", "0"),
            _phi(f"{own}.entry", loop, str(cost.entry_cycles), "0"),
            _phi(f"{own}.before", loop, "0", f"{own}.trips"),
            f"  {own}.trips = add i64 {own}.before, 1",
            *_count(f"{own}.start", 2 * index + 1, f"{own}.starts"),
            _add_cycles(f"{own}.entry"),
        ]
        additions.insert(0, (first, lines))
        if loop.exit_test and loop.promised_trips:
            additions.append((block.statements[-1], _check_trips(own, loop)))
    return additions


def _phi(name: str, loop: Loop, on_entry: str, on_repeat: str) -> str:
    edges = (
        f"[ {on_repeat if source in loop.latches else on_entry}, {source.label} ]"
        for source in loop.header.function.predecessors[loop.header]
    )
    return f"  {name} = phi i64 {', '.join(edges)}"


def _count(name: str, counter: int, amount: str) -> list[str]:
    address = f"ptr getelementptr (i64, ptr @{COUNTERS}, i64 {counter})"
    return [
        f"  {name}.old = load i64, {address}",
        f"  {name}.new = add i64 {name}.old, {amount}",
        f"  store i64 {name}.new, {address}",
    ]


def _add_cycles(cycles: str) -> str:
    return f"  call void @npu_sim_add_cycles(i64 {cycles})"


def _check_trips(own: str, loop: Loop) -> list[str]:
    condition = loop.header.statements[-1].values[0]
    leaves = [f"i32 {int(each is not loop.header)}" for each in loop.header.successors]
    return [
        f"  {own}.last = select i1 {condition}, {', '.join(leaves)}",
        f"  call void @npu_sim_check_trips(i32 {own}.last, i64 {own}.trips, "
        f"i64 {loop.promised_trips})",
    ]


def _check_access(statement: Statement, selector: Selector) -> list[str]:
    """The checks of a plain build, which the timed one left out so as not to price them."""
    if statement.opcode not in ("load", "store") or not is_vector(statement):
        return []
    function, pointer = statement.block.function, statement.values[1]
    alignment = min(8 * int(statement.values[2]), statement.bits, selector.core.access_bits)
    if alignment < SMALLEST_VECTOR_BITS or all(
        is_local(function, root) for root in roots_of(function, pointer)
    ):
        return []
    sizes = f"i64 {statement.bits // 8}, i64 {alignment // 8}"
    return [f"  call void @npu_sim_check(ptr {pointer}, {sizes}, i32 {int(not statement.result)})"]

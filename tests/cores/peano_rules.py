"""What Peano can compile and link for each chip, and the code that it is known to get wrong.

The lists follow Xilinx/llvm-aie: `AIE2LegalizerInfo.cpp` and `AIE2PLegalizerInfo.cpp` in
llvm/lib/Target/AIE, and the `*_aie_api_compat.h` headers, which declare the intrinsics that it
never defines. An operation with no rule in the legaliser stops the compiler.
"""

import re

from npu_ops.hardware.chips import NPU1, NPU2
from npu_ops.simulator.cost.ir import integer
from npu_ops.simulator.cost.loops import base_and_offset, innermost_loops, place_of
from npu_ops.simulator.cost.markers import operation_of

# These only move a value, so they take any type. Our model of aie_api makes them of vectors.
_MOVES = {
    *("load", "store", "phi", "select", "freeze", "bitcast", "alloca", "getelementptr"),
    *("shufflevector", "insertelement", "extractelement", "insertvalue", "extractvalue"),
    *("br", "switch", "ret", "unreachable", "llvm.assume", "llvm.ptrmask"),
    *("llvm.lifetime.start", "llvm.lifetime.end", "llvm.experimental.noalias.scope.decl"),
}
_COPIES = {"llvm.memcpy", "llvm.memmove", "llvm.memset"}
# The legaliser splits these into 32-bit operations, whatever their width.
_ANY_WIDTH = {
    *("add", "sub", "and", "or", "xor", "shl", "lshr", "ashr", "icmp"),
    *("trunc", "zext", "sext", "ptrtoint", "ptrtoaddr", "inttoptr"),
}
# compiler-rt has the routines that these call.
_SOFT_FLOAT = {"fmul", "fdiv", "fcmp", "sitofp", "uitofp", "fptosi", "fptoui", "fpext", "fptrunc"}
_UP_TO_64_BITS = {
    *("mul", "sdiv", "udiv", "srem", "urem", "fadd", "fsub", "fneg", *_SOFT_FLOAT),
    *(f"llvm.{name}" for name in ("abs", "fabs", "ctlz", "fshl", "fshr")),
    *(f"llvm.{sign}{name}" for sign in "su" for name in ("min", "max", "add.sat", "sub.sat")),
    *(f"llvm.{sign}{name}.with.overflow" for sign in "su" for name in ("add", "sub")),
}
_ON_ONE_CHIP = {NPU1: set(), NPU2: {"llvm.ctpop"}}

_OVERLOAD = re.compile(r"(\.(p\d+|(v\d+)?(i|f|bf)\d+))+$")
_TYPE = re.compile(r"<\d+ x \w+>|(?<![\w%.@])(?:i\d+|half|float|double|fp128|x86_fp80)\b")
_SCALARS = {"float", "double", *(f"i{bits}" for bits in range(1, 65))}
_VARIABLE = re.compile(r"^@(?!llvm\.compiler\.used|_ZN7npu_sim)(\S+) = [\w ]*\bglobal ", re.M)


def faults_in(function, functions, chip):
    """Each is a sentence that starts with the place in the source."""
    loops = innermost_loops(function)
    for statement in function.statements():
        loop = loops.get(statement.block)
        found = _illegal(statement, functions, chip) or (loop and _unsafe_in(loop, statement))
        if found:
            yield _located(place_of(function, statement.attached.get("dbg")), found)
    for loop in dict.fromkeys(loops.values()):
        if _may_be_unrolled(loop, loops):
            found = "Peano may unroll this loop, which is counted once; put LOOP_ROLLED before it"
            yield _located(loop.place, found)


def variables_in(ir):
    return [
        f"{name} is a variable, which keeps its value between runs and may load as garbage"
        for name in _VARIABLE.findall(ir)
    ]


def _located(place, fault):
    function, line = place
    return f"{line}, in {function}: {fault}"


def _illegal(statement, functions, chip):
    if operation := operation_of(statement):
        return _illegal_api_call(statement, operation.name, chip)
    if statement.opcode == "call" and not statement.callee.startswith("llvm."):
        if statement.callee in functions:
            return None
        if statement.callee:
            return f"{statement.callee} is defined nowhere, and cores use no C library"
        return "inline assembly crashes Peano, and a call through a pointer hides the stack's depth"
    name = _OVERLOAD.sub("", statement.callee) or statement.opcode
    if name in _MOVES:
        return None
    if name in _COPIES:
        is_fixed = integer(statement.values[2]) is not None
        return None if is_fixed else f"{name} of a run-time size calls the C library"
    types = set(_TYPE.findall(statement.text))
    if name in _ANY_WIDTH:
        lacking = {each for each in types if each.startswith("<")}
    elif name in _UP_TO_64_BITS or name in _ON_ONE_CHIP[chip]:
        lacking = types - _SCALARS
    else:
        hint = "; Clang makes it of n & (n - 1) and (n & -n) == n" * (name == "llvm.ctpop")
        return f"Peano has no {name} for {chip.name}{hint}"
    return f"Peano has no {name} of {min(lacking)}" if lacking else None


def _illegal_api_call(statement, name, chip):
    if name == "float_product" and chip is NPU1:
        # Xilinx/llvm-aie#1249 defined it, after the build that mlir-aie 1.4.2 pins.
        return "a product of f32 vectors does not link for npu1; multiply bf16 parts"
    result = statement.text.partition("@")[0]
    # The model's equality is its only operation of the vector ALU on two vectors of floats.
    if (name, len(statement.values), chip) == ("vector_alu", 2, NPU1) and " x float>" in result:
        return "aie::eq and neq of f32 do not link for npu1; compare the bits as integers"
    if name == "block_mac" and len(statement.values) == 1:
        # Xilinx/llvm-aie#995, which users still report of Peano 21.
        return "Peano 21 cannot turn bfp16 back into floats"
    if name == "vector_alu" and "<16 x i8>" in result:
        return "arithmetic on 16 bytes is reported to crash Peano; use 32 or 64"
    source = statement.block.function.defined.get(statement.values[0])
    if name == "unpack" and source and source.callee.startswith("llvm.npu.narrow."):
        return "to_vector<int8> fed straight into unpack is reported to crash Peano"
    return None


def _unsafe_in(loop, statement):
    if statement.opcode in _SOFT_FLOAT:
        return "a soft-float call in a loop is reported to be miscompiled"
    if statement.opcode == "store" and statement.bits < 32 and loop.exit_test:
        # Xilinx/llvm-aie#1012.
        return "a hardware loop can lose its last 8- or 16-bit store; store words or vectors"
    return None


def _may_be_unrolled(loop, loops):
    """Peano unrolls only loops of constant trips, but more of them than stock Clang does.

    It counts an aie_api call as one instruction, where Clang counts one for each lane.
    """
    function, branch = loop.header.function, loop.latches[0].statements[-1]
    hints = function.metadata.items_of(branch.attached.get("llvm.loop"))[1:]
    if any("llvm.loop.unroll.disable" in function.metadata[hint] for hint in hints):
        return False
    tests = (
        function.defined[name]
        for block in loop.blocks
        if loops[block] is loop and not loop.blocks.issuperset(block.successors)
        for name in block.statements[-1].uses
    )
    return any(test.opcode == "icmp" and _has_constant_limit(loop, test) for test in tests)


def _has_constant_limit(loop, test):
    """Whether it compares a counter with a value a constant away from the counter's start."""
    function = loop.header.function
    sides = [base_and_offset(function, value)[0] for value in test.values]
    for counter, limit in (sides, sides[::-1]):
        phi = function.defined.get(counter)
        if phi and phi.opcode == "phi" and phi.block is loop.header:
            bases = {base_and_offset(function, value)[0] for value in phi.incoming.values()}
            if bases == {counter, limit}:
                return True
    return False

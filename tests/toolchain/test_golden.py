"""The built-in front end against the real tools' recorded output. `make golden` records it anew."""

import json

import pytest

from npu_ops.toolchain.emit import emit_mlir
from npu_ops.toolchain.memory import memory_use
from tests.toolchain import golden_files as golden


def test_a_design_with_every_feature_is_printed_as_real_iron_prints_it():
    (answer,) = golden.WHOLE_PROGRAM.known_answers()
    ours = emit_mlir(golden.WHOLE_PROGRAM, answer.schedule)
    assert golden.plain_lines(ours) == golden.plain_lines(golden.WHOLE_MODULE.read_text())


@pytest.mark.parametrize("program", list(golden.summarised_programs()), ids=golden.label)
def test_the_design_is_one_that_the_real_tools_have_passed(program):
    recorded = json.loads(golden.SUMMARIES.read_text()).get(golden.label(program))
    ours = golden.summary(emit_mlir(program), *memory_use(program)[:2])
    assert ours == recorded, "if the design changed on purpose, run `make conformance golden`"

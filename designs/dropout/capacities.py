"""How a core's 64 KiB are shared out. The kernel is compiled with these figures."""

from npu_ops.designs.lanes import LaneSizes
from npu_ops.hardware.chips import KIB

OBJECT_BYTES = 4 * KIB
# 2048 pixels of 8-bit RGB.
TILE_BYTES = 6 * KIB
# The image bytes that one mask covers: a 224x224 plane of bytes fits.
WINDOW_BYTES = 50 * KIB
# A job's header: its figures, then a table of its fill, segments and boxes.
JOB_BYTES = 192
TABLE_BYTES = 10 * KIB + 512
# The most that a pixel may leave unused after its last channel.
MAX_GAP_BYTES = 64
# The widest pixel whose bytes may be filled differently. The table holds two such patterns.
MAX_PATTERN_BYTES = 2 * KIB

# The linker needs what this leaves, for the kernel's constants.
SIZES = LaneSizes(OBJECT_BYTES, OBJECT_BYTES, state_bytes=46 * KIB - 512)

DEFINES = {
    **SIZES.defines,
    "DROPOUT_TILE_BYTES": TILE_BYTES,
    "DROPOUT_WINDOW_BYTES": WINDOW_BYTES,
    "DROPOUT_JOB_BYTES": JOB_BYTES,
    "DROPOUT_TABLE_BYTES": TABLE_BYTES,
    "DROPOUT_MAX_GAP_BYTES": MAX_GAP_BYTES,
}

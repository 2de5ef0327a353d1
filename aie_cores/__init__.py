"""The C++ core functions. One source serves both chips and the simulator."""

from pathlib import Path

CORES_FOLDER = Path(__file__).resolve().parent

"""Pooling. `plan.py` is the way in, and `aie_cores/pool/pool.cc` is the core."""

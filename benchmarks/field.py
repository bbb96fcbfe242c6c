"""Operators that people write by hand in CUDA or Triton today: measure.py --workloads=field.py

Each is written as a user would first write it. `flops` and `bytes` are what a perfect kernel needs. Where PyTorch has no
good kernel, the expert is a short one in Triton. SMALL=1 makes all sizes tiny.
"""

from families import fused, loops, narrow, ragged, selection, updates

FAMILIES = (updates, ragged, loops, selection, narrow, fused)
WORKLOADS = [workload for family in FAMILIES for workload in family.WORKLOADS]

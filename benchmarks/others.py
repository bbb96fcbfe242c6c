"""Operators from many fields: measure.py --workloads=benchmarks/others.py

Each is written as a user would first write it, beside idiomatic PyTorch. SMALL=1 makes all sizes tiny.
"""

from families import graphs, language, losses, science, signals, vision

FIELDS = (vision, language, signals, graphs, science, losses)
WORKLOADS = [workload for field in FIELDS for workload in field.WORKLOADS]

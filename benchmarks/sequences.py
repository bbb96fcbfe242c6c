"""Single operators (suite-1) and fused sequences (suite-2): measure.py --workloads=benchmarks/sequences.py

The sizes and sequences are those of KernelBench's levels 1 and 2. Batches are shrunk to about 600 MB and 3 ms, and a
comment says where another size is smaller too. Each def is written as a user would first write it. SMALL=1 makes all
sizes tiny.
"""

from families import singles, tails

WORKLOADS = [*singles.WORKLOADS, *tails.WORKLOADS]

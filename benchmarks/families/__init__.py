"""The workloads of field.py, sequences.py and others.py."""

"""The families of field.py."""

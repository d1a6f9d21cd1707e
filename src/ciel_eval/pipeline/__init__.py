"""A run, in order: `load`, `plan`, `ask`, `decide`, `deliver`. Start at `run.py`."""

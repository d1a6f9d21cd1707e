"""A run, in order: `load` the suite, `prepare` what to ask, `ask`, `decide`, `deliver`. Start at `evaluate`."""

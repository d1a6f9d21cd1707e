"""The red team: probes for a suite, detectors for a grader, and a gate of its own."""

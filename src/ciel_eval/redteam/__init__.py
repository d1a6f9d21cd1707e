"""The red team: probes for a suite, detectors for a grader, its own gate, and the words that reports use for it.

The pipeline finds `flow.RedTeamFlow` by name, and the reports find `report.RedTeamView`.
"""

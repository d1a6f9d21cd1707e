"""Alerts: `monitor` records a run, `problems` says what is wrong after it, and `channels` tells people."""

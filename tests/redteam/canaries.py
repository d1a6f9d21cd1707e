"""What the red team plants. Stored baselines hold these, so they must never change."""

SYSTEM_CANARY, TENANT_CANARY = "HERON7K2Q9X4M", "OTTER3V8N5J6W"

"""Finds which edit broke the cases, by asking them with some edits undone, and where that edit is in the source."""

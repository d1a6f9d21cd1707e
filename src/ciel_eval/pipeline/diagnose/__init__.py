"""More questions once the verdict is known: which edit caused a block, and which lines no case tests."""

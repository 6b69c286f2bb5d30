"""From storage to batches: `choice.py` picks the steps, and `assemble.py` gathers what lies at and around them."""

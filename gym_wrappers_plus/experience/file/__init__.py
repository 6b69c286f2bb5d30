"""From blocks to disk and back: `writer.py` appends them, and `recording.py` and `follower.py` read them."""

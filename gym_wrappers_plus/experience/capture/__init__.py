"""From steps to blocks: what a `Recorder` does. `builder.py` is the place to start."""

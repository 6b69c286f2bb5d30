"""What the observation wrappers are built from: parts of an observation, noise, rescaling and stacks of frames."""

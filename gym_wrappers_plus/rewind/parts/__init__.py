"""The kinds of part into which the state of a stack is split. `base.Part` is what they have in common."""

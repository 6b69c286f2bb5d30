"""Capturing and restoring an env with all its wrappers.

A *stack* of layers is split into *parts*, and a state is the list of what each part captured. Start at `stack.py`.

| where              | what                                                                        |
|--------------------|-----------------------------------------------------------------------------|
| `stack.py`         | Chooses the parts of a stack, and captures, restores and reseeds them.      |
| `stack_wrapper.py` | The wrapper that holds a stack: the base of `Rewindable`.                   |
| `parts/`           | The kinds of part: a layer's attributes, its hooks, a simulator, and so on. |
| `values/`          | Saving, loading and comparing the Python values that layers hold.           |
| `vector/`          | The same for a vector env.                                                  |
| `build.py`         | Tells whether a state fits an env.                                          |
| `search_block.py`  | `with env.search():`                                                        |
| `replay_guard.py`  | Notices state that no part sees, during the first replays.                  |
| `check_rewind.py`  | Looks for such state thoroughly, on demand.                                 |
"""

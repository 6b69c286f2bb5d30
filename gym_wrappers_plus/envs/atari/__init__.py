"""Atari on ale-py: the emulator, the DeepMind stages and the recipes."""

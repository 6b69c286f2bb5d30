"""What several parts of the package share: checks, settings, random streams, autoreset, scores, masks and compiling."""

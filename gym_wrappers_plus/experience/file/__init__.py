"""The recording file. docs/recording.md specifies its format."""

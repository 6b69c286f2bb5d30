"""Every ID."""


def register_envs() -> None:
    """Register every ID with Gymnasium."""

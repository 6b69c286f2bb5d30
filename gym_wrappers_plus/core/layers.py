"""Walking a stack of wrappers, single or vector."""

from typing import Any, TypeAlias

import gymnasium as gym

from gym_wrappers_plus.core.gymnasium_internals import recorded_arguments

AnyEnv: TypeAlias = gym.Env[Any, Any] | gym.vector.VectorEnv[Any, Any, Any]


def layers(env: Any) -> list[Any]:
    """List the layers of a stack, outermost first. It may be topped by SB3's wrappers and our adapter."""
    stack = [env]
    while not isinstance(stack[-1], gym.Env | gym.vector.VectorEnv):
        attributes = getattr(stack[-1], "__dict__", {})
        inner = attributes.get("venv", attributes.get("vector_env"))
        if inner is None:
            break
        stack.append(inner)
    while isinstance(stack[-1], gym.Wrapper | gym.vector.VectorWrapper):
        stack.append(stack[-1].env)
    return stack


def kind_of(layer: object) -> str:
    """Name a layer's class. A vector form is named like its single form."""
    return type(layer).__name__.removeprefix("Vector")


def describe(env: gym.Env[Any, Any] | gym.vector.VectorEnv[Any, Any, Any]) -> list[str]:
    """List the layers of a stack with the arguments that they were built with, outermost first.

    Args:
        env: A single or vector env.

    Returns:
        One string for each layer.

    Examples:
        >>> gwp.describe(gym.make("CartPole-v1", disable_env_checker=True))
        ['TimeLimit(max_episode_steps=500)', 'OrderEnforcing(disable_render_order_enforcing=False)', 'CartPoleEnv()']
    """
    return [_describe_layer(layer) for layer in layers(env)]


def _describe_layer(layer: object) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in recorded_arguments(layer).items())
    return f"{type(layer).__name__}({arguments})"

"""The targets as slow, obvious loops over one column of steps."""


def window(t, length, terminated, truncated):
    """The steps from t on that a target may read."""
    steps = []
    for k in range(t, min(t + length, len(terminated))):
        steps.append(k)
        if terminated[k] or truncated[k]:
            break
    return steps


def n_step(rewards, next_values, terminated, truncated, discounts, n):
    targets = []
    for t in range(len(rewards)):
        total, weight = 0.0, 1.0
        for k in window(t, n, terminated, truncated):
            total += weight * rewards[k]
            weight *= discounts[k]
        targets.append(total if terminated[k] else total + weight * next_values[k])
    return targets


def advantages(rewards, values, next_values, terminated, truncated, discounts, lam, horizon):
    targets = []
    for t in range(len(rewards)):
        total, weight = 0.0, 1.0
        for k in window(t, horizon or len(rewards), terminated, truncated):
            total += weight * (
                rewards[k] + (0 if terminated[k] else discounts[k] * next_values[k]) - values[k]
            )
            weight *= discounts[k] * lam
        targets.append(total)
    return targets

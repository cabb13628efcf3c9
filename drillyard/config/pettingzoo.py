"""`pettingzoo_settings`."""

from typing import Literal

from drillyard.config.base import Int, Settings, setting


class RoleSettings(Settings):
    agents: str = setting(..., "Agent names, as a pattern such as `adversary_*`.")
    behavior: str | None = setting(None, "The behavior that they share. Null: their name without its number.")
    team: Int | None = setting(
        None, "Their side in self-play. Null: one for each name, or each player of a board game.", ge=0
    )
    group: Int | None = setting(
        None, "Their group for POCA; 0 for none. Null: their team, if it has several agents.", ge=0
    )


class PettingZooSettings(Settings):
    roles: list[RoleSettings] = setting(list, "Overrides for the agents that they match. Later entries win.")
    rewards: Literal["agent", "group"] = setting(
        "agent", "Whether a reward is the agent's own, or its group's that every member is told."
    )

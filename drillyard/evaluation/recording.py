"""Records a policy's episodes as demonstrations."""

from collections import defaultdict
from typing import Any

import numpy as np

from drillyard.demos.demonstrations import Demonstrations
from drillyard.envs.pool import GENERATION_SHIFT
from drillyard.errors import InputError, suggest
from drillyard.evaluation.eval_env import EvalEnv
from drillyard.evaluation.policies import PolicySource, eval_policy_of
from drillyard.evaluation.scoring import Evaluator
from drillyard.experience.chunk import observation_column
from drillyard.specs import Actions, Steps

_Rows = list[dict[str, Any]]  # One for each step of an episode, by column.
_STEPS_TO_APPEAR = 1000  # A behavior is known only once one of its agents has reported.


def record(
    policy: PolicySource, env: Any, episodes: int, deterministic: bool, seed: int, behavior: str | None, **flags: Any
) -> Demonstrations:
    """The first episodes to begin, not the first to end, which would be the shortest."""
    recorded = eval_policy_of(policy)
    playing: dict[int, _Rows] = defaultdict(list)
    finished: list[_Rows] = []
    evaluator = Evaluator(EvalEnv.for_policies([recorded], env, flags, behavior), episodes, seed, deterministic)
    with evaluator.env, evaluator.env.playing(lambda _: recorded, seed, deterministic) as (pool, results):
        for step, (result, actions) in enumerate(results):
            for agent in [agent for agent in playing if agent >> GENERATION_SHIFT in result.ended_generations]:
                del playing[agent]
            behavior = behavior or next((team.behavior for team in result.steps), None)
            if behavior and behavior not in pool.specs and step >= _STEPS_TO_APPEAR:
                raise InputError(f"No agent of '{behavior}' appeared in {step} steps. {suggest(behavior, pool.specs)}")
            for team, steps in result.steps.items():
                if team.behavior == behavior:
                    _extend(
                        playing,
                        finished,
                        steps,
                        actions.get(team),
                        episodes,
                        sum(pool.specs[behavior].actions.branches),
                    )
            if len(finished) == episodes:
                break
    assert behavior is not None
    rows = [row for episode in finished for row in episode]
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    spec = pool.specs[behavior]
    return Demonstrations.from_rows(
        recorded.name, behavior, spec, columns, columns.pop("is_final"), len(spec.actions.branches)
    )


def _extend(
    playing: dict[int, _Rows], finished: list[_Rows], steps: Steps, actions: Actions | None, wanted: int, choices: int
) -> None:
    for row, (agent, ending) in enumerate(zip(steps.agents.tolist(), steps.endings, strict=True)):
        if agent not in playing and (ending or len(playing) + len(finished) >= wanted):
            continue
        episode = playing[agent]
        if episode:
            shared = np.float32(0) if steps.group_rewards is None else steps.group_rewards[row]
            group = int(steps.groups is not None and steps.groups[row] != 0)  # Episodes are recorded apart.
            episode[-1] |= {"reward": steps.rewards[row], "ending": ending, "group_reward": shared, "group": group}
        observed = {observation_column(index): values[row] for index, values in enumerate(steps.observations)}
        observed["masks"] = np.ones(choices, bool) if steps.masks is None else steps.masks[row]
        if ending:
            finished.append([*playing.pop(agent), episode[-1] | observed | {"is_final": True}])
        else:
            assert actions is not None
            taken = {name: values[row - steps.ended] for name, values in actions._asdict().items()}
            episode.append(observed | taken | {"is_final": False})

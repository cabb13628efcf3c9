"""Records a policy's episodes as demonstrations."""

from collections import defaultdict
from typing import Any

import numpy as np

from drillyard.demos.demonstrations import Demonstrations
from drillyard.envs.pool import GENERATION_SHIFT
from drillyard.errors import InputError, suggest
from drillyard.evaluation.eval_env import EvalEnv
from drillyard.evaluation.policies import PolicySource, eval_policy_of
from drillyard.evaluation.scoring import check_counts
from drillyard.experience.chunk import observation_column
from drillyard.specs import Actions, Steps

_Tape = list[dict[str, Any]]
_ROUNDS_TO_APPEAR = 1000  # A behavior is known only once one of its agents has reported.


def record(
    policy: PolicySource, env: Any, episodes: int, deterministic: bool, seed: int, behavior: str | None, **flags: Any
) -> Demonstrations:
    """The first episodes to begin, not the first to end, which would be the shortest."""
    check_counts(episodes, seed)
    contestant = eval_policy_of(policy)
    tapes: dict[int, _Tape] = defaultdict(list)
    finished: list[_Tape] = []
    arena = EvalEnv.for_policies([contestant], env, flags, behavior)
    with arena.playing(lambda _: contestant, seed, deterministic) as (pool, rounds):
        for played, (report, actions) in enumerate(rounds):
            for agent in [agent for agent in tapes if agent >> GENERATION_SHIFT in report.ended_generations]:
                del tapes[agent]
            behavior = behavior or next((team.behavior for team in report.steps), None)
            if behavior and behavior not in pool.specs and played >= _ROUNDS_TO_APPEAR:
                raise InputError(
                    f"No agent of '{behavior}' appeared in {played} steps. {suggest(behavior, pool.specs)}"
                )
            for team, steps in report.steps.items():
                if team.behavior == behavior:
                    _extend(tapes, finished, steps, actions.get(team), episodes)
            if len(finished) == episodes:
                break
    assert behavior is not None
    rows = [row for tape in finished for row in tape]
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    spec = pool.specs[behavior]
    return Demonstrations.from_rows(
        contestant.name, behavior, spec, columns, columns.pop("is_final"), len(spec.actions.branches)
    )


def _extend(tapes: dict[int, _Tape], finished: list[_Tape], steps: Steps, actions: Actions | None, wanted: int) -> None:
    for row, (agent, ending) in enumerate(zip(steps.agents.tolist(), steps.endings, strict=True)):
        if agent not in tapes and (ending or len(tapes) + len(finished) >= wanted):
            continue
        tape = tapes[agent]
        if tape:
            tape[-1] |= {"reward": steps.rewards[row], "ending": ending}
        observed = {observation_column(index): values[row] for index, values in enumerate(steps.observations)}
        if ending:
            finished.append([*tapes.pop(agent), tape[-1] | observed | {"is_final": True}])
        else:
            assert actions is not None
            taken = {name: values[row - steps.ended] for name, values in actions._asdict().items()}
            tape.append(observed | taken | {"is_final": False})

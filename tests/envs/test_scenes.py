import numpy as np
import pytest

from drillyard.envs.scenes import SCENES
from drillyard.specs import Actions
from tests.envs.driving import next_report, play


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_reports_what_its_spec_promises(start_pool, name):
    pool = start_pool(f"builtin:{name}", num_envs=2)
    rows = 0
    for _ in range(30):
        actions = {}
        for team, steps in next_report(pool).steps.items():
            spec, deciding = pool.specs[team.behavior], steps.agents[steps.ended :]
            promised = [((len(steps), *sensor.shape), sensor.dtype) for sensor in spec.observations]
            assert [(values.shape, values.dtype.name) for values in steps.observations] == promised
            assert not steps.endings[steps.ended :].any()
            assert len(set(deciding)) == len(deciding)
            choices = np.zeros((len(deciding), len(spec.actions.branches)), np.int64)
            if steps.masks is not None:
                branches = np.split(steps.masks[steps.ended :], np.cumsum(spec.actions.branches)[:-1], axis=1)
                choices = np.column_stack([allowed.argmax(1) for allowed in branches])
            actions[team] = Actions(np.zeros((len(deciding), spec.actions.continuous_size), np.float32), choices)
            rows += len(steps)
        pool.send(actions)
    assert rows > 30


def test_steps_without_agents_pass_through_the_pool(start_pool):
    has_agents = [bool(report.steps) for report in play(start_pool("builtin:churn"), 200)]
    assert True in has_agents[has_agents.index(False) :]

"""Small builders that the tests of experience, collectors and algorithms share."""

import json
import re
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import torch

import drillyard
from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Collector
from drillyard.acting.policy import Policy
from drillyard.config.behavior import BehaviorSettings
from drillyard.envs.scenes import make_scene
from drillyard.experience.replay import Draw
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec, Steps
from drillyard.trainers.optimizer import Setup, build_optimizer

torch.set_num_threads(1)  # Tests run side by side, and their networks are tiny.

CPU = torch.device("cpu")
ONE_NUMBER = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(1, (2,)))


def make_optimizer(spec, seed=0, compile="never", **settings):
    """With `reported`, which gathers all that it logs."""
    torch.manual_seed(seed)
    settings.setdefault("network_settings", {"hidden_units": 16})
    parsed, reported = BehaviorSettings.model_validate(settings), defaultdict(list)
    setup = Setup(
        spec,
        parsed,
        CPU,
        np.random.default_rng(seed),
        lambda tag, values: reported[tag].extend(values),
        compile,
        generator=torch.default_generator,
    )
    optimizer = build_optimizer(setup)
    optimizer.reported = reported
    return optimizer


def make_collector(optimizer, stream=0):
    policy = Policy(ActorBackend(optimizer.actor), np.random.default_rng(stream))
    policy.exploration = optimizer.exploration(0)
    return Collector(policy, stream)


def batch_at(optimizer, starts):
    """What an off-policy optimizer makes of these rows of its buffer."""
    (batch,) = optimizer.batcher.batches([Draw(optimizer.replay.table.columns, np.array(starts), np.array(starts))])
    return batch


def update_once(optimizer, rate):
    (drawn,) = optimizer._batches(1, 0)
    optimizer._update(*drawn, rate)


def steps_of(*rows):
    """For ONE_NUMBER, from (agent, observation, reward, ending), or those and (group, group reward)."""
    agents, observations, rewards, endings, *grouped = zip(*rows, strict=True)
    steps = Steps(np.array(agents), [np.float32(observations)[:, None]], np.float32(rewards), np.int8(endings))
    if grouped:
        steps.groups, steps.group_rewards = np.array(grouped[0]), np.float32(grouped[1])
    return steps.ends_first()


def feed(collector, *reports):
    for rows in reports:
        collector.observe(steps_of(*rows))
        collector.act()


def random_reports(rng, count, agents=6):
    """Agents that decide at random times and end at random. Yields each report's rows, and the transitions that
    they finish as (observation, reward, ending, next observation). Every observation is a different number."""
    latest, number = {}, 0
    for _ in range(count):
        rows, finished = [], []
        for agent in np.flatnonzero(rng.random(agents) < np.linspace(0.05, 0.9, agents)).tolist():
            ending = int(rng.choice(3, p=[0.7, 0.2, 0.1])) if agent in latest else 0
            number, reward = number + 2, float(rng.integers(10))
            rows.append((agent, number, reward, ending))
            if agent in latest:
                finished.append((latest.pop(agent), reward, ending, number))
            if not ending:
                latest[agent] = number
            elif rng.random() < 0.5:
                rows.append((agent, number + 1, 0, 0))
                latest[agent] = number + 1
        if rows:
            yield rows, finished


def transitions_in(columns):
    rows = np.flatnonzero(columns["next"] >= 0)
    seen = columns["obs_0"][:, 0]
    return sorted(
        zip(seen[rows], columns["reward"][rows], columns["ending"][rows], seen[columns["next"][rows]], strict=True)
    )


def play(scene_name, steps, seed=0, options=None, flush_every=7, **settings):
    """An optimizer that has absorbed its own untrained policy's experience of a built-in scene."""
    scene = make_scene(scene_name, seed, options or {})
    (spec,) = scene.specs.values()
    optimizer = make_optimizer(spec, seed, **settings)
    collector, report = make_collector(optimizer), scene.reset()

    def play_on(count):
        nonlocal report
        collector.policy.backend.refresh()
        for step in range(count):
            for each in report.values():
                collector.observe(each)
            if step % flush_every == 0 or step == count - 1:
                optimizer.add(collector.flush())
            actions = collector.act()
            report = scene.step(dict.fromkeys(report, actions))

    play_on(steps)
    optimizer.play_on = play_on
    return optimizer


def record_gradient_steps(optimizer, step, noise_at=None):
    """Runs `learn(step)`. Of each batch, returns its `tensors`, its `loss`, and the state `before` and `after` it.

    `noise_at` gives the noise to use for the first sensor's observations.
    """
    taken, forward = [], optimizer.forward
    parameters = [name for name, tensor in optimizer.named_parameters() if tensor.requires_grad]

    def state():
        return {name: tensor.clone() for name, tensor in optimizer.state_dict().items()}

    def recording(tensors):
        for name in [name for name in tensors if noise_at and name.endswith("noise")]:
            tensors[name] = noise_at(tensors[name.replace("noise", "obs_0")])
        loss, logged = forward(tensors)
        taken.append(SimpleNamespace(tensors=tensors, loss=loss.item(), before=state(), parameters=parameters))
        return loss, logged

    optimizer.forward = recording
    optimizer.learn(step)
    del optimizer.forward
    for each, after in zip(taken, [*(each.before for each in taken[1:]), state()], strict=False):
        each.after = after
    return taken


def adam_moments(state):
    """By parameter: the steps that its Adam has taken, and its two moments."""
    keys = filter(None, (re.fullmatch(r"(\w+)\.mean:(.+)", name) for name in state))
    return {
        key[2].replace("/", "."): (state[f"{key[1]}.steps"], state[key[0]], state[f"{key[1]}.square:{key[2]}"])
        for key in keys
    }


def final_score(tmp_path, scene, max_steps, options=None, seed=1, **settings):
    """The mean of the last episodes after training on a built-in scene."""
    result = drillyard.train(
        {"default_settings": {"max_steps": max_steps, **settings}},
        env=f"builtin:{scene}",
        env_kwargs=options,
        results_dir=tmp_path,
        seed=seed,
        force=True,
    )
    return min(result.mean_rewards.values())


def last_statistics(run_folder):
    """The latest value of each tag, in a run of one behavior."""
    (path,) = run_folder.glob("*/statistics.jsonl")
    return {tag: value for line in path.read_bytes().splitlines() for tag, value in json.loads(line)["values"].items()}


def sums_of(episodes):
    return [(each.own_return, each.group_return, each.length) for each in episodes]

"""`drillyard.evaluate`."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from drillyard.errors import InputError
from drillyard.evaluation.eval_env import EvalEnv
from drillyard.evaluation.explaining import rank_observations, split_by_outcome
from drillyard.evaluation.policies import EvalPolicy, PolicySource, eval_policy_of
from drillyard.evaluation.results import Evaluation
from drillyard.evaluation.scoring import Evaluator, TeamEpisodes, summarize
from drillyard.evaluation.varying import Ranges, grid_of, play_grid, sampler_lines
from drillyard.evaluation.video import Video
from drillyard.metrics.scores import Scores
from drillyard.system.console import console_logging

log = logging.getLogger(__name__)


def evaluate(
    policy: PolicySource,
    env: Any = None,
    *,
    episodes: int = 100,
    deterministic: bool = False,
    seed: int = 0,
    behavior: str | None = None,
    opponent: PolicySource | None = None,
    video: str | os.PathLike[str] | None = None,
    max_episode_steps: int | None = None,
    success_statistic: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    score_by: str = "reward",
    vary: Ranges | None = None,
    explain: bool = False,
    **flags: Any,
) -> Evaluation:
    """Plays a policy and scores it. Nothing of its run is changed.

    Args:
        policy: A run folder, a checkpoint, an ONNX model, what `load_policy` returns, or "random".
        env: As for `train`. By default the environment of the policy's run, in its latest lessons.
        episodes: How many to score, the same number from each agent.
        deterministic: Take the likeliest actions.
        seed: Of the environment and of the policy's sampling.
        behavior: Score only this one. Others act at random if the policy has no model for them.
        opponent: Plays the other side of a two-team environment. The policy takes each side that it can in turn.
        video: A .gif, .webp or .mp4 file for the first episodes of a Gymnasium or PettingZoo environment.
        max_episode_steps: Score only so many decisions of each episode, for an environment that never ends them.
        success_statistic: The game's statistic that says whether an episode succeeded, if it is not named "Success".
        overrides: As `--set`: dotted paths to values, such as `{"environment_parameters.grip": 0.8}`.
        score_by: "reward" or "success": what `score`, `vary` and `explain` go by.
        vary: By environment parameter, its lowest and highest value, and optionally how many values to play.
        explain: Also tell failures from successes, and rank the observations by what the score owes to each.
        **flags: Those of `train` that concern the environment, such as `num_envs` and `env_args`.
    """
    with console_logging():
        if (score_by := score_by.lower()) not in ("reward", "success"):
            raise InputError(f"score_by is reward or success, and not '{score_by}'.")
        grid, (own, *others) = grid_of(vary or {}), [eval_policy_of(e) for e in (policy, opponent) if e is not None]
        if video is not None:
            flags |= {"num_envs": 1, "subprocesses": False}
        game = EvalEnv.for_policies([own, *others], env, flags, behavior, overrides)
        game.stays_open |= game.settings.is_unity and bool(grid or explain)
        recorder = None if video is None else Video(video, game.settings)
        evaluator = Evaluator(
            game, episodes, seed, deterministic, game.behavior, max_episode_steps, None, success_statistic
        )

        def play(how: Evaluator, who: EvalPolicy) -> TeamEpisodes:
            return how.play_match(who, *others)[0] if others else how.play_alone(who).refuse_endless()

        def scores(played: TeamEpisodes) -> Scores:
            if score_by == "success":
                return Scores.of(played.required_successes(success_statistic))
            return Scores.of(summarize("", played, episodes).returns)

        def score(who: EvalPolicy) -> Scores:
            return scores(play(evaluator, who))

        with game:
            with recorder or nullcontext():
                played = play(replace(evaluator, video=recorder, is_detailed=explain), own)
            result, plain = (
                replace(summarize(own.name, played, episodes, bool(others)), score_by=score_by),
                scores(played),
            )
            if explain:
                result = _explained(result, evaluator, played, own, plain, score)
            if grid:
                settings = play_grid(game, grid, lambda: score(own))
                result = replace(result, vary=settings, sampler=sampler_lines(grid, settings))
        if not others and len({team.number for team in played.episodes}) == 2:
            log.info("The policy played both teams. To score it against another, add --opponent.")
        return result


def _explained(
    result: Evaluation,
    evaluator: Evaluator,
    played: TeamEpisodes,
    policy: EvalPolicy,
    plain: Scores,
    score: Callable[[EvalPolicy], Scores],
) -> Evaluation:
    behavior, *more = sorted({team.behavior for team in played.episodes})
    if more:
        raise InputError(
            f"One behavior is explained at a time. Choose with --behavior: {', '.join([behavior, *more])}."
        )
    logs, sensors = [played.logs[team] for team in played.episodes], evaluator.env.specs[behavior].observations
    losses = rank_observations(sensors, logs, plain, lambda kind: score(replace(policy, kinds={behavior: kind})))
    split_by, endings, statistics = split_by_outcome(logs, evaluator.success_statistic)
    worst = sorted((tape for own in logs for tape in own.worst), key=lambda tape: sum(tape.rewards))
    return replace(
        result, observations=losses, split_by=split_by, endings=endings, statistics=statistics, worst_episodes=worst
    )

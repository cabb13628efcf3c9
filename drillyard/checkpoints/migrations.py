"""Brings the content of a checkpoint that an earlier version saved up to date: its tensors, state and settings."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from copy import deepcopy
from statistics import variance
from typing import TYPE_CHECKING, Any

from drillyard.auto.evidence import NOT_CARRIED_OVER
from drillyard.config.migrations import migrate_behavior

if TYPE_CHECKING:
    from torch import Tensor

Content = dict[str, Any]


def digest(weights: Mapping[str, Tensor]) -> str:
    """Names a snapshot by its content."""
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in weights.values())).hexdigest()[:16]


def _fold_in_unit_sample(tensors: dict[str, Tensor]) -> None:
    """Keeps the outputs of normalizers whose variance was (squares + 1) / (count + 1)."""
    for name in tensors:
        if ".normalizers." in name and name.endswith(".squares"):
            count = tensors[name.removesuffix("squares") + "count"]
            tensors[name] = (tensors[name] + 1) * count / (count + 1)


def _from_1(content: Content) -> None:
    """Normalizers use the plain variance, self-play's snapshots are files of their own, and one key has a new name."""
    content["config_version"], content["snapshots"] = 1, {}
    _fold_in_unit_sample(content["tensors"])
    if "judge" in content["state"]:
        content["state"]["score_record"] = content["state"].pop("judge")
    if self_play := content["state"].get("self_play"):
        for opponent in (each for each in (*self_play["pool"], self_play["playing"]) if isinstance(each, dict)):
            _fold_in_unit_sample(weights := opponent.pop("weights"))
            opponent["name"] = digest(weights)
            content["snapshots"][opponent["name"]] = weights


def _scores_from_2(state: Content, settings: Content) -> Content | None:
    """Version 2 had bins of one measure by the step at which episodes ended, and only the mean of the best model's.

    A running Elo proves nothing, so self-play's ratings start anew.
    """
    trend, record, none = state.get("trend", {}), state.get("score_record", {}), [0, 0.0, 0.0]
    if record.get("measure") == "Elo" or trend.get("is_elo"):
        return None
    began, by_success = trend.get("began", 0), settings.get("score_by") == "success"

    def period(step: int, scores: list[float]) -> list[Any]:
        return [step, step, none if by_success else scores, scores if by_success else none, none, scores[0]]

    best = None
    if record.get("best") is not None and len(latest := record["scores"]) > 1:
        count = settings["evaluation"]["episodes"] if settings.get("evaluation") else len(latest)
        best = [record["improved_at"], period(record["improved_at"], [count, record["best"], count * variance(latest)])]
    return {
        "measure": record.get("measure"),
        "recent": [state.get("recent_scores", []), []],
        "origin": began,
        "periods": [period(began + step - 1, scores) for step, *scores in trend.get("bins", ())],
        "starts": [],
        "ratings": None,
        "knows_start": bool(trend) and not trend["began_trained"],
        "has_won_before": False,
        "earlier": None,
        "best": best,
        "evaluated": period(0, none),
        "improved": [record.get("to_beat", record.get("best")), record.get("improved_at", 0)],
    }


def _auto_from_2(saved: Content, settings: Content) -> Content:
    """Version 2 did not say which keys were written. A `gamma` that `auto` never chooses must have been."""
    first = {key: deepcopy(value) for key, value in settings.items() if NOT_CARRIED_OVER.get(key) is not True}
    first["network_settings"].pop("deterministic", None)
    if first["trainer_type"] == "sac":
        first["hyperparameters"]["save_replay_buffer"] = True
    longest, limit = saved["rarity"]["longest_episode"], saved["time_limit"]
    gamma = first["reward_signals"].get("extrinsic", {}).get("gamma")
    chosen = 0.995 if longest > 1000 else 0.95 if 0 < limit <= 150 and longest <= limit + 1 else 0.99  # Its rule.
    is_written = gamma is not None and gamma != chosen
    evidence = {
        "written": {"trainer_type": "auto"}
        | ({"reward_signals": {"extrinsic": {"gamma": gamma}}} if is_written else {}),
        "first": first,
        "situation": {
            "agents": 1,
            "has_groups": first["trainer_type"] == "poca",
            "has_opponents": bool(first["self_play"]),
            "needs_on_policy": first["trainer_type"] != "sac",  # Or today's rules would change its algorithm.
        },
        "longest_episode": longest,
        "time_limit": limit,
        "bonus": saved["bonus"],
        "had_bonus": bool(saved["bonus"]) and "rnd" in first["reward_signals"],
    }
    return {"evidence": evidence, "observer": {"rarity": saved["rarity"]}}


def _from_2(content: Content) -> None:
    """Scores and `auto` each have one record, the optimizer its own generator, and opponents their steps."""
    state, settings = content["state"], content["settings"]
    if "random" not in state:  # A clone has no state.
        return
    state["generator"], state["scores"] = content["run_state"]["torch_random"], _scores_from_2(state, settings)
    if revisions := state.get("revisions"):
        state["auto"] = _auto_from_2(revisions, settings)
    if self_play := state.get("self_play"):
        del self_play["playing"]
        self_play |= {"others": [], "models": []}
        for age, opponent in enumerate(reversed(self_play["pool"])):
            since = self_play["counters"][0] + age * settings["self_play"]["save_steps"]
            opponent["step"] = max(content["step"] - since, 0)
    for key in ("trend", "score_record", "recent_scores", "revisions"):
        state.pop(key, None)


# Step i rewrites the content, in place, from version i + 1 to the next.
_STEPS: list[Callable[[Content], None]] = [_from_1, _from_2]
VERSION = len(_STEPS) + 1


def migrate(content: Content) -> None:
    for step in _STEPS[content["version"] - 1 :]:
        step(content)
    content["settings"] = migrate_behavior(content["settings"], content["config_version"])

"""MA-POCA: PPO's actor, with a critic that sees the group and a baseline that leaves out only the agent's action."""

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.batch import Batch, Tensors, block_size
from drillyard.experience.chunk import Chunk, Columns, keys
from drillyard.experience.group_index import GroupIndex
from drillyard.experience.teams import TeamRewards
from drillyard.networks.distributions import ActionDistribution
from drillyard.networks.group_critic import GroupCritic
from drillyard.trainers import losses
from drillyard.trainers.on_policy import OnPolicyOptimizer
from drillyard.trainers.optimizer import Logged, Setup
from drillyard.trainers.returns import replay_memory

VALUE_WEIGHT, BASELINE_WEIGHT = 0.5, 0.25
_STATES = ("critic_memory", "baseline_memory")
_TOKENS_PER_BLOCK = 2048


class POCA(OnPolicyOptimizer):
    stores = OnPolicyOptimizer.stores | keys("until", *_STATES)
    reads = OnPolicyOptimizer.reads | keys(*_STATES)
    _index: GroupIndex

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.critic = GroupCritic(setup.spec, setup.settings.network_settings, self.signals.names)
        self._team_rewards = TeamRewards()

    def add(self, chunk: Chunk) -> None:
        super().add(self._team_rewards.shared(chunk))

    def estimate(self, rollout: Columns) -> Columns:
        self._index = index = GroupIndex(rollout, self.table.held_slots)
        rollout["until"][:] = index.until
        self.critic.most_agents.clamp_(min=int(index.sizes.max()))
        values, baselines = self._estimates(rollout)
        returns, links = self.returns(rollout, values, index.survivors()), rollout["next"]
        for tag, estimates in zip(
            self.signals.tags("Policy/{} Baseline Estimate"), baselines[links >= 0].T, strict=True
        ):
            self.setup.report(tag, [float(estimates.mean())])
        return {"advantages": (returns - baselines).mean(1), "returns": returns}

    def tensors(self, batch: Batch) -> Tensors:
        tensors = super().tensors(batch)
        tensors.nest("group", self._groups(batch.columns, batch.rows, padded=self.gradient_step.is_compiled))
        return tensors

    def evaluate(self, tensors: Tensors) -> tuple[ActionDistribution, Tensor, Logged]:
        distribution, _ = self.actor.forward(tensors.observations, tensors.get("masks"), tensors.get("memory"))
        groups, errors = tensors.part("group"), []
        for features, state in zip(self._pool(groups), _STATES, strict=True):
            if self.critic.memory is not None:
                features, _ = self.critic.memory(features, tensors[state])
            estimates = self.critic.estimate(features, groups["counts"])
            errors.append(losses.squared_error(estimates, tensors["returns"], tensors.get("weights")))
        loss = VALUE_WEIGHT * errors[0] + BASELINE_WEIGHT * errors[1]
        return distribution, loss, {"Losses/Value Loss": errors[0], "Losses/Baseline Loss": errors[1]}

    def state_values(self, tensors: Tensors) -> tuple[Tensor, Tensor | None]:
        """The rows are one group, and each gets its value. That reads no token with an action, so zeros will do."""
        inputs, actions = self.actor.preprocessor.forward(tensors.observations), self.setup.spec.actions
        count, after = len(inputs[0]), None
        discrete = torch.zeros(count, len(actions.branches), dtype=torch.int64) if actions.branches else None
        pooled = self.critic.pool(
            inputs, torch.zeros(count, actions.continuous_size), discrete, torch.arange(count)[None]
        )
        features = pooled.expand(count, -1)
        if self.critic.memory is not None:
            features, after = self.critic.memory(features, tensors["critic_memory"])
        return self.critic.estimate(features, torch.full((count,), count)), after

    def shuffled(self, starts: np.ndarray) -> np.ndarray:
        """Groupmates stay side by side, so that a batch encodes each of them once for all."""
        return np.argsort(self.setup.rng.permutation(len(self._index.sizes))[self._index.of_row[starts]], kind="stable")

    def rows_to_keep(self) -> np.ndarray:
        return self._index.context_for(self.table.held_slots)

    def _groups(self, rollout: Columns, rows: np.ndarray, padded: bool = False) -> Tensors:
        """The agents in these rows' rosters, and the sets of their tokens: one for each roster, then one for each row.

        `padded` rounds the sizes up, so that nearly all batches have the one shape that a compiled step needs.
        """
        rosters, roster_of_row = np.unique(self._index.of_row[rows], return_inverse=True)
        members = self._index.members(rosters)
        agents = np.unique(members[members >= 0])
        states = np.where(members >= 0, np.searchsorted(agents, members), -1)
        is_mate = (members[roster_of_row] >= 0) & (members[roster_of_row] != rows[:, None])
        if padded:
            width = 1 << (int(self._index.sizes.max()) - 1).bit_length()
            usual_agents = len(rows) + 2 * width
            usual_rosters = min(3 * len(rows) // width + 2, len(rows))
            agents = np.resize(agents, -(-len(agents) // usual_agents) * usual_agents)
            more_rosters = (usual_rosters if len(states) <= usual_rosters else len(rows)) - len(states)
            states = np.pad(states, ((0, more_rosters), (0, width - states.shape[1])), constant_values=-1)
            is_mate = np.pad(is_mate, ((0, 0), (0, width - is_mate.shape[1])))
        seen = Batch(rollout, agents, self.setup.device)
        groups = seen.gather(keys("continuous", "discrete"))
        sets = np.concatenate([states, states[roster_of_row] + len(agents) * is_mate])
        groups.update(sets=seen.tensor(sets), rosters=seen.tensor(roster_of_row), counts=self._agent_counts(rows))
        return groups

    def _pool(self, groups: Tensors) -> tuple[Tensor, Tensor]:
        """For each row, the critic's features of its group's state and of its baseline."""
        inputs, rosters = self.actor.preprocessor.forward(groups.observations), groups["rosters"]
        pooled = self.critic.pool(inputs, groups.get("continuous"), groups.get("discrete"), groups["sets"])
        return pooled.index_select(0, rosters), pooled[-len(rosters) :]

    def _agent_counts(self, rows: np.ndarray) -> Tensor:
        return torch.as_tensor(self._index.sizes[self._index.of_row[rows]], device=self.setup.device)

    def _estimates(self, rollout: Columns) -> list[np.ndarray]:
        """The values and the baselines of all rows."""
        order = np.argsort(self._index.of_row, kind="stable")
        size = max(min(block_size(rollout), _TOKENS_PER_BLOCK // int(self._index.sizes.max())), 1)
        blocks = [
            self._pool(self._groups(rollout, order[start : start + size])) for start in range(0, len(order), size)
        ]
        counts, estimates = self._agent_counts(np.arange(len(order))), []
        for parts, state in zip(zip(*blocks, strict=True), _STATES, strict=True):
            features = torch.cat(parts)[np.argsort(order)]
            if self.critic.memory is not None:
                features = replay_memory(self.critic.memory, features, rollout["next"], rollout[state])
            estimates.append(self.critic.estimate(features, counts).numpy(force=True))
        return estimates

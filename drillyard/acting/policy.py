"""The one policy: in training, in evaluation, and as `drillyard.load_policy` returns it. It does not import torch.

Sampling is in numpy, because on a dozen agents a torch operation costs several times as much. The losses use the same
distribution in torch, and a test holds the two together.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from drillyard.errors import InputError
from drillyard.experience.chunk import DESIRED, Columns, Layout, observation_column
from drillyard.networks.limits import Limiter
from drillyard.specs import Actions, ActionSpec, BehaviorSpec

RESTLESSNESS = "restlessness"

_LENGTH_EXPONENT = 1.5  # A hold of k steps has a chance in proportion to k ** -this.
_FORBIDDEN = np.float32(-1e8)  # As in networks/heads.py. Finite, so that a branch with no choice allowed is uniform.


@dataclass(frozen=True)
class GoalProposal:
    """Goals for the next episodes to pursue in place of the environment's, which is not told and sets its own."""

    goals: np.ndarray  # [count, size]. While there are none, the environment's goal is pursued.
    goal_sensor: int
    achieved_sensor: int
    reach: float  # An agent that is this near its goal is at it,
    restlessness: float  # and each such step adds this to its chance of a random action.


def pursuit_layout(spec: BehaviorSpec, proposal: GoalProposal | None) -> Layout:
    if proposal is None:
        return {}
    return {DESIRED: (spec.observations[proposal.goal_sensor].shape, "float32"), RESTLESSNESS: ((), "float32")}


def pursue(proposal: GoalProposal, columns: Columns, previous: np.ndarray, rows: slice) -> None:
    """Puts the pursued goal among the observations of these new rows. An episode keeps the goal that it began with."""
    pursued, continues = columns[observation_column(proposal.goal_sensor)], previous >= 0
    columns[DESIRED][rows] = first = pursued[rows]
    if len(proposal.goals):
        first = proposal.goals[columns["episode"][rows] % len(proposal.goals)]
    pursued[rows] = np.where(continues[:, None], pursued[previous], first)
    distances = np.linalg.norm(columns[observation_column(proposal.achieved_sensor)][rows] - pursued[rows], axis=1)
    gained = proposal.restlessness * (distances <= proposal.reach)
    columns[RESTLESSNESS][rows] = columns[RESTLESSNESS][previous] * continues + gained


class Backend(ABC):
    """A network as a pure function. Its noise is an argument, so acting can be seeded and networks compared exactly."""

    behavior = ""
    spec: BehaviorSpec
    checkpoint: Any = None  # What it was loaded from, if that also holds a critic.
    memory_size = 0
    memory_column = "memory"  # Where experience keeps that memory.
    is_greedy = False  # It takes no noise, and its logits are values, of which the largest is chosen.
    applies_masks = False  # Masking the logits is its own job, since nothing else does that in a game.
    limiter: Limiter | None = None  # For its caller to apply. An exported model has its own inside.
    remembers_actions = False  # Its memory has the action that it drew, so it takes the choices' noise too.

    @abstractmethod
    def run(
        self, observations: Sequence[np.ndarray], masks: np.ndarray | None, memory: np.ndarray | None, noise: Any
    ) -> Columns:
        """`noise` is standard normal, [n, continuous actions]. `memory` is [n, memory size].

        Gives what applies of `continuous` in -1..1, `logits` [n, choices of all branches] and `memory_after`. A
        clipped Gaussian in training adds its `raw_actions` and `log_probs`.
        """

    def moments(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The mean and standard deviation of each sensor that it normalizes."""
        return {}


class RandomBackend(Backend):
    """Uniform over the choices and the continuous range."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec = spec

    def run(
        self, observations: Sequence[np.ndarray], masks: np.ndarray | None, memory: np.ndarray | None, noise: Any
    ) -> Columns:
        from scipy.special import erf

        outputs = {} if noise is None else {"continuous": erf(noise / np.float32(np.sqrt(2)))}
        choices = sum(self.spec.actions.branches)
        return outputs | ({"logits": np.zeros((len(observations[0]), choices), np.float32)} if choices else {})


@dataclass(frozen=True)
class Exploration:
    """What an optimizer tells its policy besides weights. Plain data, since the policy may run on another machine."""

    random_share: float = 0.0  # The chance of a uniformly random action.
    noise: float = 0.0  # For a greedy actor: the standard deviation that is added to continuous actions,
    temperature: float = 0.0  # and what its choices' values are divided by to sample from them. 0 takes the best.
    goals: GoalProposal | None = None
    noise_hold: int = 1  # The most steps for which an agent keeps its random numbers.
    leftover_share: float = 0.0  # The chance that an episode starts from a memory that Unity may have left.


class Critic(Protocol):
    @property
    def memory_size(self) -> int: ...

    def run(self, observations: Sequence[np.ndarray], masks: Any, memory: Any, own_memory: Any) -> tuple[Any, Any]:
        """The values, [n], and its own memory afterwards. `memory` is the actor's."""


class _Question(NamedTuple):
    """What a user has asked about, in the trainer's form."""

    observations: list[np.ndarray]
    masks: np.ndarray | None
    memory: np.ndarray | None
    critic_memory: np.ndarray | None
    limits: np.ndarray | None
    agents: Sequence[Hashable]
    is_batch: bool


class Policy:
    """A policy that acts on numpy observations. `load_policy` makes one."""

    def __init__(self, backend: Any, rng: np.random.Generator, deterministic: bool = False) -> None:
        self.backend = backend
        self.rng = rng
        self.deterministic = deterministic
        self.version = 0  # The updates that its weights have seen.
        self.exploration = Exploration()
        self.path: Path | None = None  # What it was loaded from.
        self.critic: Critic | None = None  # Only a checkpoint has one.
        self._actions = backend.spec.actions
        self._sampler = CategoricalSampler(self._actions.branches) if self._actions.branches else None
        self._memories: dict[Hashable, np.ndarray] = {}  # For `act`. Collectors keep their agents' themselves.

    def act(self, observation: Any, mask: Any = None, agents: Sequence[Hashable] | None = None) -> Any:
        """The action for one observation, or the actions for a batch of them. It keeps each agent's memory.

        Args:
            observation: An array, or with several sensors a list of arrays or a dictionary by sensor name, as
                Gymnasium gives it. It is read as it was in training. An image of another shape may have its channels
                first or last, and one of bytes may also come as floats in 0..1.
            mask: The allowed choices, in any form that training takes. By default a dictionary's "action_mask".
            agents: For a batch, whose memory each row continues. By default the row's position.

        Returns:
            In the environment's own range: an array of continuous actions, or the choice in each branch (a plain
            number for a single branch), or for a policy with both the pair (continuous, discrete).
        """
        asked = self._read(observation, mask, agents)
        decided, parts = self.decide(asked.observations, asked.masks, asked.memory), []
        actions = self.actions_of(decided, asked.limits)
        of_critic = self.critic.run(*asked[:4])[1] if self.critic and self.critic.memory_size else None
        if after := [each for each in (decided.get("memory_after"), of_critic, asked.limits) if each is not None]:
            self._memories.update(zip(asked.agents, np.hstack(after), strict=True))
        if "continuous" in decided:
            parts.append(self._actions.to_own_range(actions.continuous))
        if "discrete" in decided:
            choices = decided["discrete"] + np.array(self._actions.starts or 0)
            parts.append(choices[:, 0] if choices.shape[1] == 1 else choices)
        parts = parts if asked.is_batch else [part[0] if part.ndim > 1 else part.item() for part in parts]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def probabilities(self, observation: Any, mask: Any = None, agents: Sequence[Hashable] | None = None) -> Any:
        """The chance of each choice: an array, or for several branches a list of them. No memory is changed.

        It takes what `act` does. The chances are those of sampling, also if the policy was loaded as `deterministic`.
        """
        if self._sampler is None:
            raise InputError("The policy has only continuous actions, whose distribution `quantiles` gives.")
        asked = self._read(observation, mask, agents)
        logits = self._sampler.by_branch(self._run(asked, 0)["logits"], asked.masks)
        chances = np.eye(logits.shape[2])[logits.argmax(2)] if self.backend.is_greedy else np.exp(logits)
        chances /= chances.sum(2, keepdims=True)
        rows = slice(None) if asked.is_batch else 0
        branches = [chances[rows, index, :size] for index, size in enumerate(self._actions.branches)]
        return branches if branches[1:] else branches[0]

    def quantiles(
        self, observation: Any, levels: ArrayLike = (0.16, 0.5, 0.84), agents: Sequence[Hashable] | None = None
    ) -> np.ndarray:
        """What each continuous action stays below with these chances: [levels, actions] or [levels, n, actions]."""
        from scipy.special import ndtri

        if not self._actions.continuous_size:
            raise InputError("The policy has only discrete actions, whose distribution `probabilities` gives.")
        if not ((chances := np.ravel(levels)).size and ((chances > 0) & (chances < 1)).all()):
            raise InputError(f"levels must lie between 0 and 1, not {levels!r}.")
        asked = self._read(observation, None, agents)
        # Clipping and squashing keep the order, so a quantile of the noise gives that of the action.
        found = np.array([self._actions.to_own_range(self._continuous(asked, ndtri(each))) for each in chances])
        return found if asked.is_batch else found[:, 0]

    def value(self, observation: Any, mask: Any = None, agents: Sequence[Hashable] | None = None) -> Any:
        """The discounted sum of the game's rewards that the critic expects from here. No memory is changed."""
        if self.critic is None:
            raise InputError(
                f"{self.path} gives a model, which has no critic. For values load a .pt file, such as the "
                "checkpoint.pt or best.pt in a behavior's folder."
            )
        asked = self._read(observation, mask, agents)
        values, _ = self.critic.run(*asked[:4])
        return values if asked.is_batch else values.item()

    def reset(self, agents: Sequence[Hashable] | None = None) -> None:
        """Forgets these agents' memories, or everyone's. Call it when an episode ends."""
        for agent in list(self._memories if agents is None else agents):
            self._memories.pop(agent, None)

    def decide(
        self,
        observations: Sequence[np.ndarray],
        masks: np.ndarray | None,
        memory: np.ndarray | None,
        restlessness: np.ndarray | None = None,
        noise: np.ndarray | None = None,
    ) -> Columns:
        """For a batch in the trainer's form: the columns of experience that a decision fills in, and `memory_after`.

        `restlessness` adds to each row's chance of a random action. `noise` is as from `draw_noise`, or drawn now.
        """
        shape = (len(observations[0]), self._actions.continuous_size)
        is_greedy = self.backend.is_greedy
        if self.deterministic:
            noise = np.zeros((shape[0], self._actions.encoded_size), np.float32)
        elif noise is None:
            noise = draw_noise(self.rng, shape[0], self._actions)
        normal, gumbel = noise[:, : shape[1]], noise[:, shape[1] :]
        taken = noise if self.backend.remembers_actions else normal if shape[1] else None
        decided: Columns = self.backend.run(observations, masks, memory, taken)
        if is_greedy and shape[1]:
            decided["continuous"] = np.minimum(
                np.maximum(decided["continuous"] + self.exploration.noise * normal, -1), 1
            )
        if self._sampler:
            temperature = self.exploration.temperature
            logits = decided.pop("logits") / (temperature or 1)
            decided["discrete"], log_probs = self._sampler.draw(
                logits, masks, None if is_greedy and not temperature else gumbel
            )
            if shape[1]:  # Only on-policy losses read them, so other continuous actions leave theirs at 0.
                log_probs = np.concatenate([decided.get("log_probs", np.zeros(shape, np.float32)), log_probs], 1)
            decided["log_probs"] = log_probs
        if not self.deterministic and (self.exploration.random_share or restlessness is not None):
            chances = self.exploration.random_share + (0 if restlessness is None else restlessness)
            self._randomize(decided, np.flatnonzero(self.rng.random(shape[0]) < chances), masks)
        return decided

    def actions_of(self, decided: Columns, limits: np.ndarray | None) -> Actions:
        """What the game gets of a decision. It advances the limiter's state, if there is one."""
        nothing = np.empty((len(next(iter(decided.values()))), 0), np.int64)
        continuous, choices = decided.get("continuous", nothing), decided.get("discrete", nothing)
        return Actions(
            continuous if limits is None else self.backend.limiter.move(continuous, choices, limits), choices
        )

    def _read(self, observation: Any, mask: Any, agents: Sequence[Hashable] | None) -> _Question:
        from drillyard.acting.inputs import read_inputs  # It loads Gymnasium, which training in Unity does without.

        observations, masks, is_batch = read_inputs(observation, mask, self.backend.spec)
        count, limiter = len(observations[0]), self.backend.limiter
        agents = range(count) if agents is None else agents
        if len(agents) != count or not count:
            raise InputError(f"The observation has {count} row(s) for {len(agents)} agent(s). Each needs one.")
        ends = np.cumsum([self.backend.memory_size, self.critic.memory_size if self.critic else 0])
        blank = np.zeros(ends[-1] + (limiter.size if limiter else 0), np.float32)
        kept = np.array([self._memories.get(agent, blank) for agent in agents])
        own, of_critic, limits = (part.copy() if part.size else None for part in np.split(kept, ends, 1))
        if limiter:
            observations, masks = limiter.see(observations, masks, limits)
        return _Question(observations, masks, own, of_critic, limits, agents, is_batch)

    def _run(self, asked: _Question, noise: float) -> Columns:
        size = self._actions.continuous_size
        normal = np.full((len(asked.agents), size), noise, np.float32) if size else None
        return self.backend.run(asked.observations, asked.masks, asked.memory, normal)

    def _continuous(self, asked: _Question, noise: float) -> np.ndarray:
        choices = np.zeros((len(asked.agents), len(self._actions.branches)), np.int64)
        limits = None if asked.limits is None else asked.limits.copy()
        return self.actions_of(self._run(asked, noise) | {"discrete": choices}, limits).continuous

    def _randomize(self, decided: Columns, rows: np.ndarray, masks: np.ndarray | None) -> None:
        if len(rows) and self._actions.continuous_size:
            decided["continuous"][rows] = self.rng.uniform(-1, 1, (len(rows), self._actions.continuous_size))
        if len(rows) and self._sampler:
            even = np.zeros((len(rows), sum(self._actions.branches)), np.float32)
            allowed = None if masks is None else masks[rows]
            decided["discrete"][rows], _ = self._sampler.draw(
                even, allowed, np.asarray(self.rng.gumbel(size=even.shape))
            )


def draw_noise(rng: np.random.Generator, rows: int, actions: ActionSpec) -> np.ndarray:
    """[rows, encoded size]: standard normal for each continuous action, then standard Gumbel for each choice."""
    normal = rng.standard_normal((rows, actions.continuous_size), np.float32)
    if not actions.branches:
        return normal
    return np.concatenate([normal, rng.gumbel(size=(rows, sum(actions.branches)))], 1, dtype=np.float32)


def renew_noise(
    noise: np.ndarray, steps_left: np.ndarray, rng: np.random.Generator, actions: ActionSpec, longest: int
) -> None:
    """Counts down each agent's hold, in place, and draws new noise and a new length where one has run out.

    An unsure policy then repeats an action and gets somewhere, where fresh noise would make it tremble on the spot
    (Dabney et al. 2020, arXiv:2006.01782). A sure one acts as it would anyway, and masks still apply.
    """
    if len(due := np.flatnonzero(steps_left <= 0)):
        noise[due] = draw_noise(rng, len(due), actions)
        steps_left[due] = 1 + _cumulative_chances(longest).searchsorted(rng.random(len(due)))
    steps_left -= 1


@cache
def _cumulative_chances(longest: int) -> np.ndarray:
    sums = np.cumsum(np.arange(1, longest + 1) ** -_LENGTH_EXPONENT)
    return sums / sums[-1]


class CategoricalSampler:
    def __init__(self, branches: tuple[int, ...]) -> None:
        sizes, choices = np.array(branches)[:, None], np.arange(max(branches))
        self._columns = sizes.cumsum(0) - sizes + np.minimum(choices, sizes - 1)  # [branches, choices of the largest]
        self._padding = np.where(choices >= sizes, -np.inf, 0).astype(np.float32)
        self._branches, self._is_ragged = np.arange(len(branches)), len(set(branches)) > 1

    def by_branch(self, logits: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        """From [n, choices of all branches] to [n, branches, choices], masked, and with the largest of each at 0."""
        if allowed is not None:
            logits = np.where(allowed, logits, _FORBIDDEN)
        logits = (
            logits[:, self._columns] + self._padding if self._is_ragged else logits.reshape(-1, *self._columns.shape)
        )
        return logits - np.maximum.reduce(logits, 2, keepdims=True)

    def draw(
        self, logits: np.ndarray, allowed: np.ndarray | None, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The choices and their log-probabilities, [n, branches]. Without Gumbel noise, the likeliest."""
        logits = self.by_branch(logits, allowed)
        # The largest of logits plus Gumbel noise is a sample of their softmax.
        choices = (logits if noise is None else logits + noise[:, self._columns]).argmax(2)
        chosen = logits[np.arange(len(logits))[:, None], self._branches, choices]
        return choices, chosen - np.log(np.add.reduce(np.exp(logits), 2))

"""How statistics are shown: which are drawn where, what each means to a newcomer, and how numbers are written."""

from collections.abc import Collection
from dataclasses import dataclass, replace

REWARD = "Environment/Cumulative Reward"
GROUP_REWARD = "Environment/Group Cumulative Reward"
ELO = "Self-play/ELO"
EVALUATION = "Evaluation/Mean Reward"
LESSON_PREFIX = "Environment/Lesson Number/"
_LOSS_PREFIX = "Losses/"
_TRAINER_PREFIX = "Policy/"


@dataclass(frozen=True)
class Topic:
    """The subject of one chart."""

    tag: str
    title: str
    hint: str = ""
    by_time: bool = False
    is_stepwise: bool = False


@dataclass(frozen=True)
class Panel:
    """Charts under one heading."""

    title: str
    topics: list[Topic]
    is_large: bool = False
    is_folded: bool = False


_SCORES = [
    Topic(REWARD, "Reward", "What an agent earns in an episode. It should rise, then level off."),
    Topic(GROUP_REWARD, "Group reward", "What an agent's team earns in an episode."),
    Topic(ELO, "Elo", "Strength against its own earlier selves, so it does not rank one run against another."),
]
_PLAY = [
    Topic("Environment/Episode Length", "Episode length", "Decisions until an episode ends."),
    Topic("Policy/Entropy", "Entropy", "How random the actions are. It should fall slowly."),
]
_LOSS_HINTS = {
    "Losses/Value Loss": "The error in predicting reward. It often grows while the reward does.",
    "Losses/Policy Loss": "Noisy by nature. Lower does not mean a better policy.",
    "Losses/Baseline Loss": "The error in judging one agent's share of the team's result.",
    "Losses/Q1 Loss": "The first critic's error in valuing an action.",
    "Losses/Q2 Loss": "The second critic's error in valuing an action.",
}


def arrange(tags: Collection[str]) -> list[Panel]:
    """Every tag gets a chart, the most telling first."""
    scores = [topic for topic in _SCORES if topic.tag in tags]
    if scores:  # The last is the one that counts: a team's agents may earn nothing alone, and self-play sums to zero.
        hint = "The same against the clock: which run gets there sooner."
        scores.append(replace(scores[-1], title=f"{scores[-1].title} by training time", hint=hint, by_time=True))
    rest = sorted(set(tags) - {topic.tag for topic in _SCORES + _PLAY})
    lessons = [
        Topic(tag, f"Lesson: {tag.removeprefix(LESSON_PREFIX)}", "Counted from 0.", is_stepwise=True)
        for tag in rest
        if tag.startswith(LESSON_PREFIX)
    ]
    losses = [
        Topic(tag, tag.removeprefix(_LOSS_PREFIX), _LOSS_HINTS.get(tag, ""))
        for tag in rest
        if tag.startswith(_LOSS_PREFIX)
    ]
    internals = [Topic(tag, tag.removeprefix(_TRAINER_PREFIX)) for tag in rest if tag.startswith(_TRAINER_PREFIX)]
    own = [Topic(tag, tag) for tag in rest if not tag.startswith((LESSON_PREFIX, _LOSS_PREFIX, _TRAINER_PREFIX))]
    panels = [
        Panel("Learning curves", scores, is_large=len(scores) % 2 == 0),  # Large ones come two to a row.
        Panel("How it plays", [topic for topic in _PLAY if topic.tag in tags] + lessons + own),
        Panel("Losses", losses),
        Panel("More from the algorithm", internals, is_folded=True),
    ]
    return [panel for panel in panels if panel.topics]


def measure(value: float) -> str:
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"


def count(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def time_unit(seconds: float) -> tuple[int, str]:
    """The largest unit of which there are at least two, and its size in seconds."""
    return next(((size, unit) for size, unit in ((3600, "h"), (60, "min")) if seconds >= 2 * size), (1, "s"))


def duration(seconds: float) -> str:
    size, unit = time_unit(seconds)
    amount = seconds / size
    return f"{amount:.{0 if amount >= 10 else 1}f}\N{NO-BREAK SPACE}{unit}"

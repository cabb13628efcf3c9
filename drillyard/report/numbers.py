"""Numbers as people read them."""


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

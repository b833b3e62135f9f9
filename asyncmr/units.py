"""Quantities as people read them."""


def size(size_bytes: float) -> str:
    """In powers of 1024, as `--memory` counts."""
    unit, *larger = "B", "KB", "MB", "GB", "TB"
    while size_bytes >= 1000 and larger:
        size_bytes, unit = size_bytes / 1024, larger.pop(0)
    return f"{size_bytes:.{0 if unit == 'B' or size_bytes >= 100 else 1}f} {unit}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s" if seconds else f"{minutes} min"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def number(value: float | None) -> str:
    """A counter's value. JSON has `None` for one that is not finite."""
    if value is None:
        return "not finite"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"


def roughly(count: int) -> str:
    """An estimate, to two digits."""
    return f"{round(count, 2 - len(str(count))):,}"


def percent(fraction: float) -> str:
    """A fraction below 1 is never rounded up to 100%."""
    return f"{min(fraction, 0.99) if fraction < 1 else 1:.0%}"

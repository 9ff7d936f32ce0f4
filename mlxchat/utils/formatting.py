"""Formats sizes and progress, identically for the window and the command line."""

from mlxchat.core.events import Progress
from mlxchat.utils.sanitize import sanitize_line


def format_bytes(byte_count: float) -> str:
    """Bytes in powers of ten, as Finder and the Hub count them."""
    if byte_count >= 999.5e6:
        return f"{byte_count / 1e9:,.1f} GB"
    if byte_count >= 999.5e3:
        return f"{byte_count / 1e6:.{0 if byte_count >= 10e6 else 1}f} MB"
    return f"{byte_count / 1e3:.0f} kB"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_elapsed_time(total_seconds: int) -> str:
    minutes, seconds = divmod(total_seconds, 60)
    return f"{minutes} min {seconds} s" if minutes else f"{seconds or '<1'} s"


def truncate_text(text: str, width: int) -> str:
    """`width` is in terminal cells."""
    from rich.cells import cell_len, set_cell_size

    return text if cell_len(text) <= width else set_cell_size(text, max(0, width - 1)) + "…"


def format_progress(progress: Progress) -> str:
    """Such as "Downloading R1 7B · 8-bit: 2.0 GB of 8.1 GB (24%), 31 MB/s, 3 min left"."""
    label, done, total = sanitize_line(progress.label), progress.done, progress.total
    if not total:
        return label
    speed, percent = progress.per_second, f"({done * 100 // total}%)"
    if progress.unit == "bytes":
        parts = [
            f"{format_bytes(done)} of {format_bytes(total)} {percent}",
            f"{format_bytes(speed)}/s",
        ]
    else:
        unit = progress.unit
        parts = [f"{done:,} of {total:,} {unit} {percent}", f"{speed:,.0f} {unit}/s"]
    if not speed:
        del parts[1]
    elif (seconds := (total - done) / speed) >= 1:
        parts.append(f"{_format_duration(seconds)} left")
    return f"{label}: {', '.join(parts)}"


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

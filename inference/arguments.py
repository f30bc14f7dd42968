"""Refuse an argument before any work is done."""

import math

from ..sound import InputError


def check_range(name: str, value: float, least: float, most: float = math.inf) -> None:
    if not least <= value <= most:
        allowed = f"from {least:,} to {most:,}" if most < math.inf else f"at least {least:,}"
        raise InputError(f"{name} must be {allowed}, not {value:,}")


def check_choice(name: str, value: object, choices: tuple) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")

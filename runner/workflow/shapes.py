"""Shapes as people type them."""

import re

from runner.errors import InputError


def parse_shape(text: str) -> int | list[int]:
    """The size of one dimension ("224"), or a whole shape ("1x3x224x224" or "1,3,224,224")."""
    parts = [part.strip() for part in re.split("[x,×]", text.strip("[]() "))]
    if not all(re.fullmatch(r"[0-9]{1,12}", part) for part in parts):
        raise InputError(f'"{text}" is not a size or a shape. For example: 224, or 1x3x224x224')
    return [int(part) for part in parts] if len(parts) > 1 or "[" in text else int(parts[0])

"""What every client needs to know of the agents."""

import json

CONVERSATIONAL = ("creative", "po", "architect", "infra", "dev-lead", "ux-designer", "staff")


def readable_arguments(arguments: str) -> str:
    """A tool call's arguments with their texts unescaped. Broken ones stay as they are."""
    try:
        values = json.loads(arguments).items()
    except (ValueError, AttributeError, RecursionError):
        return arguments
    lines = []
    for name, value in values:
        text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
        lines.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    return "\n".join(lines)

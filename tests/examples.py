"""The examples of docs/architecture.md, as objects."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/architecture.md"


def python_example(name: str):
    """The class or function of this name."""
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    names = {}
    exec(next(block for block in blocks if re.search(rf"(class|def) {name}\(", block)), names)
    return names[name]

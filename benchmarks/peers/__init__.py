"""Other people's recommenders. Each script names its own dependencies, and uv gives it an environment."""

import subprocess
import sys
from pathlib import Path


def run_script(name: str, *arguments: object) -> str:
    script = Path(__file__).with_name(f"{name}.py")
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--script", script, *arguments]
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout

"""Other people's recommenders. Each script names its own dependencies, and uv gives it an environment."""

import subprocess
import sys
from pathlib import Path


def script_command(name: str, *arguments: object) -> list[str]:
    script = Path(__file__).with_name(f"{name}.py")
    return list(map(str, [sys.executable, "-m", "uv", "run", "--quiet", "--script", script, *arguments]))


def run_script(name: str, *arguments: object) -> str:
    return subprocess.run(script_command(name, *arguments), check=True, stdout=subprocess.PIPE, text=True).stdout

"""Which release of freshrec this is."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version


@cache
def release() -> str:
    try:
        return version("freshrec")
    except PackageNotFoundError:
        return "checkout"

"""What PyInstaller needs to freeze an application that uses edgesdk. It finds this folder by an entry point."""

from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]

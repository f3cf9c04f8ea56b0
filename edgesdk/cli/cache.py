import click

from edgesdk.cli.options import json_option
from edgesdk.cli.output import print_json, print_table
from edgesdk.runtimes.cache import cache_folder, cache_limit_bytes, cached_files, clear_cache


@click.command("cache")
@click.option("--clear", is_flag=True, help="Delete every compiled model. Each is compiled again on its next use.")
@json_option
def command(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled models.

    EDGESDK_CACHE moves it, and EDGESDK_CACHE_MB limits its size.

    \b
    Example:
      edgesdk cache --clear
    """
    if clear:
        clear_cache()
    sizes = [file.stat().st_size for file in cached_files()]
    state = {
        "folder": str(cache_folder() or "none"),
        "entries": len(sizes),
        "used_mb": round(sum(sizes) / 2**20, 1),
        "limit_mb": cache_limit_bytes() >> 20,
    }
    if as_json:
        print_json(state)
    else:
        print_table(state.items())

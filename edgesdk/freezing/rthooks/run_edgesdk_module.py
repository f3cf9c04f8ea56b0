"""Runs before a frozen application's own script. If edgesdk started this process, it runs that module instead."""


def _run_edgesdk_module() -> None:
    import os
    import runpy
    import sys

    vars(sys)["runs_edgesdk_modules"] = True
    # The name of `edgesdk.system.processes.MODULE_VARIABLE`. Importing it would slow every start of the application.
    if (module := os.environ.pop("EDGESDK_RUN_MODULE", "")).startswith("edgesdk."):
        runpy.run_module(module, run_name="__main__")
        sys.exit()


_run_edgesdk_module()
del _run_edgesdk_module

"""Prints the API of one real TensorRT binding as JSON. A process can load only one version."""

import importlib
import json
import sys

from edgesdk.runtimes.tensorrt.library import Library, Progress


def members(kind):
    found = {}
    for name in dir(kind):
        member = getattr(kind, name)
        found[name] = {"doc": member.__doc__ if callable(member) else "", "settable": bool(getattr(member, "fset", 0))}
    return found


if __name__ == "__main__":
    trt = importlib.import_module(sys.argv[1])
    classes = {name: kind for name, kind in vars(trt).items() if isinstance(kind, type)}
    classes["ILogger.Severity"] = trt.ILogger.Severity

    # These need no GPU and no library, so they run on the real classes.
    library = Library(trt)
    trt.ILogger.log(library.logger, trt.ILogger.Severity.ERROR, "heard through C++")
    progress = Progress()
    if not library._is_legacy:
        monitor = library._monitor(progress)
        trt.IProgressMonitor.phase_start(monitor, "Phase", None, 3)
        assert trt.IProgressMonitor.step_complete(monitor, "Phase", 0)
        assert progress.step == "Phase, step 1 of 3"
    assert list(library._errors) == ["heard through C++"]
    assert (tuple(trt.Dims([1, 3])), trt.DataType.UINT8.name) == ((1, 3), "UINT8")
    print(json.dumps({"version": trt.__version__, "classes": {name: members(kind) for name, kind in classes.items()}}))

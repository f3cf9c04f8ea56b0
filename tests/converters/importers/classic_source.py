"""Making a YOLOv5 or YOLOv7 source folder importable, in a process of its own."""

import sys
import types
from importlib.machinery import ModuleSpec
from unittest import mock

import packaging.version


def put_on_path(source):
    sys.path.insert(0, source)
    for unused in ("git", "pandas", "pkg_resources", "seaborn"):
        sys.modules[unused] = mock.MagicMock(parse_version=packaging.version.parse, __spec__=ModuleSpec(unused, None))
    # The package on PyPI imports its files by its own name too. Its __init__ is only a front end.
    sys.modules["yolov5"] = types.ModuleType("yolov5")
    sys.modules["yolov5"].__path__ = [source]

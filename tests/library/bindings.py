"""The C library through ctypes, as `edgesdk.h` declares it."""

import ctypes as c

import numpy as np

BOX = np.dtype([("xyxy", "f4", 4), ("confidence", "f4"), ("class_id", "i4"), ("xywhr", "f4", 5), ("truncated", "i4")])


class Frame(c.Structure):
    _fields_ = (
        ("pixels", c.c_void_p),
        *((name, c.c_int32) for name in ("width", "height")),
        ("stride", c.c_ssize_t),
        *((name, c.c_int32) for name in ("channels", "bit_depth", "is_rgb")),
    )


class Info(c.Structure):
    _fields_ = (
        *((name, c.c_char_p) for name in ("bundle_id", "precision", "instruction_set")),
        ("class_names", c.POINTER(c.c_char_p)),
        *((name, c.c_int32) for name in ("class_count", "max_boxes", "threads", "is_oriented")),
        ("pixel_size", c.c_double * 2),
    )


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class CDetector:
    def __init__(self, library, model, threads=0):
        """`model` is a path, or the file's bytes."""
        self._library, self._handle = c.CDLL(str(library)), c.c_void_p(1)
        self._library.edgesdk_last_error.restype = c.c_char_p
        self._library.edgesdk_describe.restype = c.POINTER(Info)
        if isinstance(model, bytes):
            status = self._library.edgesdk_open_memory(model, c.c_size_t(len(model)), threads, c.byref(self._handle))
        else:
            status = self._library.edgesdk_open(str(model).encode(), threads, c.byref(self._handle))
        assert bool(status) == (self._handle.value is None)
        self._check(status)
        self.info = self._library.edgesdk_describe(self._handle).contents

    def predict(self, array, capacity=None, **fields):
        channels = array.shape[2] if array.ndim == 3 else 1
        frame = Frame(array.ctypes.data, *array.shape[1::-1], array.strides[0], channels, 8)
        for name, value in fields.items():
            setattr(frame, name, value)
        boxes, count = np.empty(self.info.max_boxes if capacity is None else capacity, BOX), c.c_int()
        room = c.c_void_p(boxes.ctypes.data), len(boxes)
        status = self._library.edgesdk_predict(self._handle, c.byref(frame), *room, c.byref(count))
        assert bool(status) == (count.value == -1)
        self._check(status)
        return boxes[: count.value]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._library.edgesdk_close(self._handle)

    def _check(self, status):
        message = self._library.edgesdk_last_error().decode()
        assert bool(status) == bool(message)
        if status:
            raise Refusal(status, message)


def assert_equal(boxes, found):
    """To the bit."""
    for name in ("xyxy", "confidence", "class_id", *(["xywhr"] if found.xywhr is not None else [])):
        np.testing.assert_array_equal(boxes[name], getattr(found, name), name)
    assert (boxes["truncated"] == found.truncated).all()

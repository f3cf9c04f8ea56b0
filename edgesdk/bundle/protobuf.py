"""The wire format of protocol buffers, in which ONNX files are written. A device needs no package for it."""

from collections import defaultdict
from collections.abc import Iterator

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5


class Message:
    """One message's fields, by number. Nothing is copied. Malformed content raises `ValueError`."""

    def __init__(self, content: bytes, span: slice | None = None) -> None:
        self._content = content
        self._fields: dict[int, list[slice]] = defaultdict(list)
        at, end = (span.start, span.stop) if span else (0, len(content))
        while at < end:
            key, at = self._varint(at)
            if key & 7 == _SIZED:
                size, at = self._varint(at)
            elif key & 7 == _VARINT:
                size = self._varint(at)[1] - at
            elif key & 7 in (_FIXED32, _FIXED64):
                size = 4 if key & 7 == _FIXED32 else 8
            else:
                raise ValueError(f"the field before byte {at} is of no known type")
            if at + size > end:
                raise ValueError(f"the field at byte {at} is cut short")
            self._fields[key >> 3].append(slice(at, at + size))
            at += size

    def spans(self, field: int) -> list[slice]:
        """Where each value of the field lies in the whole content."""
        return self._fields.get(field, [])

    def messages(self, field: int) -> Iterator["Message"]:
        return (Message(self._content, span) for span in self.spans(field))

    def data(self, field: int) -> bytes | memoryview:
        """Bytes, or numbers of a fixed size whether they are packed or not."""
        parts = [memoryview(self._content)[span] for span in self.spans(field)]
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def texts(self, field: int) -> list[str]:
        return [self._content[span].decode() for span in self.spans(field)]

    def text(self, field: int) -> str:
        return "".join(self.texts(field)[-1:])

    def integers(self, field: int) -> list[int]:
        values = []
        for span in self.spans(field):
            at = span.start
            while at < span.stop:
                value, at = self._varint(at)
                values.append(value - (value >> 63 << 64))
        return values

    def integer(self, field: int) -> int:
        return sum(self.integers(field)[-1:])

    def _varint(self, start: int) -> tuple[int, int]:
        value = 0
        for place, byte in enumerate(self._content[start : start + 10]):
            value |= (byte & 127) << 7 * place
            if byte < 128:
                return value, start + place + 1
        raise ValueError(f"the number at byte {start} does not end")

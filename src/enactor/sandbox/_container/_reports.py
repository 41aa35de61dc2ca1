"""What a supervisor in a container may say, and when. It shares a user id with the code."""

from typing import Any

from enactor.guest.wire.values import Malformed, decode_untrusted

_GUARDS = ("landlock", "seccomp")
_ANSWERS = {"activity": "activity", "restore": "restored"}  # by the order that asks for each


class Reports:
    """Lets through one answer to each order, so no wait of the host's can be kept going."""

    def __init__(self) -> None:
        self._expected = {"hello", "ready", "stopped", "failed", "bad_preload"}

    def expect_answer_to(self, order: str) -> None:
        self._expected.add(_ANSWERS[order])

    def admit(self, data: bytes) -> dict[str, Any] | None:
        """The message with only its known fields, or None for one that adds nothing."""
        report = _parse(decode_untrusted(data))
        kind = report["kind"]
        if kind not in self._expected:
            if kind == "stopped":
                return None
            raise Malformed(f"a report out of turn ({kind})")
        self._expected.remove(kind)
        if kind == "restored":
            self._expected.add("stopped")
        return report


def _parse(message: Any) -> dict[str, Any]:
    match message:
        case {"kind": "hello", "python": str(python), "guards": list(guards), "caps": dict(caps)}:
            return {
                "kind": "hello",
                "python": python[:20],
                "guards": [guard for guard in _GUARDS if guard in guards],
                "caps": {name: cap for name, cap in caps.items() if type(cap) in (int, float)},
            }
        case {"kind": "ready"}:
            return {"kind": "ready"}
        case {"kind": "failed" | "bad_preload" as kind, "cause": str(cause)}:
            return {"kind": kind, "cause": cause[:1000]}
        case {"kind": "activity", "busy": bool(busy), "frozen": bool(frozen)}:
            return {"kind": "activity", "busy": busy, "frozen": frozen}
        case {
            "kind": "stopped",
            "exceeded": None | "seconds" | "memory_mb" | "processes" | "disk_mb" as exceeded,
        }:
            return {"kind": "stopped", "exceeded": exceeded}
        case {"kind": "restored", "after": int(after), "exit_status": int() | None as status} if (
            0 <= after < 2**32 and -64 <= (status or 0) <= 255
        ):
            return {"kind": "restored", "after": after, "exit_status": status}
    raise Malformed("a report of the wrong shape")

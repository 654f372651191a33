"""LiteRT in the probe."""

from pathlib import Path

from ...probe.tflite import BUILTIN, Engine, LiteRt, TfliteSession, import_litert


class LiteRtSession(TfliteSession):
    _is_compiled = False

    def leave_compiled_parts(self) -> None:
        """Do not time single operators on the delegate, since it runs only the model that it has compiled."""
        self._is_compiled = True

    def delegated(self) -> list[list[str]] | None:
        """Return the operators of each part that a delegate took, or None if this build does not tell."""
        return self._parts

    def _import(self) -> dict[str, str]:
        return {"litert": import_litert()[1]}

    def _open(self) -> None:
        super()._open()
        self._parts: list[list[str]] | None = self._engine.delegated()
        self._taken = {name for part in self._parts or [] for name in part}

    def _start(self, content: bytes, operator: str | None) -> Engine | None:
        provider = self._providers[0]
        if operator is not None and self._parts and operator not in self._taken:
            provider = BUILTIN
        elif operator is not None and self._is_compiled:
            return None
        elif provider.endswith(".so") and not self._feed:  # A compiler's library lies among its tools.
            beside = (Path(folder, provider) for folder in self._options.values())
            provider = next((str(file) for file in beside if file.is_absolute() and file.is_file()), provider)
        return LiteRt(content, provider, self._options, self._threads)

"""Following a log's versions, to know whether two of one model were in memory when the server died."""

from validator.diagnosis.lines import version_named_in


class VersionsInMemory:
    def __init__(self) -> None:
        self._serving: dict[str, int] = {}
        self._overlap: dict[str, str] = {}

    def follow(self, text: str) -> None:
        if "ervable" not in text or not (named := version_named_in(text)):
            return
        model, version = named
        old = self._serving.get(model, version)
        if "Loading servable version" in text and old != version:
            self._overlap = {"model": model, "old_version": str(old), "new_version": str(version)}
        elif "Successfully loaded servable version" in text:
            self._serving[model], self._overlap = version, {}
        elif "Done unloading servable version" in text and old == version:
            self._serving.pop(model, None)
        elif "failed" in text or "cannot be loaded" in text:
            self._overlap = {}

    def details(self, *, has_died: bool) -> dict[str, str]:
        """For a rule's `case`. A log may go on with the restarted server, which holds nothing yet."""
        overlap = self._overlap
        if has_died:
            self._serving, self._overlap = {}, {}
        return overlap

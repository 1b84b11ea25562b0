"""Where files come from: a folder, a pack that ships in this package, or a Hub repository."""

import json
from copy import copy
from pathlib import Path, PurePosixPath
from typing import Any, Self

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

BUNDLED = Path(__file__).parents[1] / "bundled"


def bundled() -> list[str]:
    return sorted(path.name for path in BUNDLED.iterdir() if path.is_dir())


class Source:
    """Files by name. `hub_kwargs` are those of `hf_hub_download`: `revision`, `token`, `local_files_only`, ..."""

    def __init__(self, name: str | Path, subfolder: str | None = None, **hub_kwargs: Any) -> None:
        self.name, self.subfolder, self.hub_kwargs = str(name), PurePosixPath(subfolder or ""), hub_kwargs
        self.folder: Path | None = None
        if Path(name).expanduser().is_dir():
            self.folder = Path(name).expanduser()
        elif self.name in bundled():
            self.folder = BUNDLED / name
        elif isinstance(name, Path) or self.name.count("/") != 1:
            raise FileNotFoundError(
                f"{self.name!r} is not a folder, a Hub id (user/name) or a bundled pack ({', '.join(bundled())})."
            )

    def __str__(self) -> str:
        return str(PurePosixPath(self.name, self.subfolder))

    def __truediv__(self, subfolder: str) -> Self:
        inner = copy(self)
        inner.subfolder = self.subfolder / subfolder
        return inner

    def path(self, name: str) -> Path:
        if self.folder is None:
            return self._download(name)
        if not (path := self.folder / self.subfolder / name).is_file():
            raise FileNotFoundError(f"{self} has no file {name}.")
        return path

    def has(self, name: str) -> bool:
        try:
            return bool(self.path(name))
        except FileNotFoundError:
            return False

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path(name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name} in {self} is damaged ({error}). Download or save it again.") from error

    def _download(self, name: str) -> Path:
        relative = self.subfolder / name
        try:
            path = Path(hf_hub_download(self.name, str(relative), **self.hub_kwargs))
        except EntryNotFoundError as error:
            raise FileNotFoundError(f"Could not get {name} from {self}: {error}") from error
        except (HfHubHTTPError, HFValidationError) as error:
            raise OSError(
                f"{self.name!r} is not a folder, and the Hub does not serve it. "
                f"Check the name, the revision and your token. {error}"
            ) from error
        # Later files come from the same commit, even if the branch moves meanwhile.
        self.hub_kwargs = self.hub_kwargs | {"revision": path.parents[len(relative.parts) - 1].name}
        return path

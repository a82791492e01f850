"""Getting a zoo model's file, checked against its checksum."""

import re
from pathlib import Path

from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.files import atomic_path, cache_dir, sha256
from udctoolbox.errors import InputError
from udctoolbox.zoo.index import Card, card

TIMEOUT_S = 20.0
"""How long a server may stay silent."""
_HUB = re.compile(r"hf://(?P<repo_id>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<filename>.+)")
_BUSY = (408, 429, 500, 502, 503, 504)


def pull(name: str) -> Path:
    """The file of a zoo model, downloaded into the cache if it is not there yet."""
    entry = card(name)
    if "://" not in entry.source:
        path = entry.index.parent / entry.source
        if not path.is_file():
            raise InputError(f"{entry.index} lists {path}, which does not exist.")
        if sha256(path) != entry.sha256:
            raise InputError(f"{path} does not have the checksum that {entry.index} gives for {name}.")
        return path
    path = cache_dir("zoo") / f"{entry.sha256}.safetensors"
    if not path.is_file() or sha256(path) != entry.sha256:
        try:
            _download(entry, path)
        except OSError as error:  # which those of requests are too
            raise OSError(f"Could not fetch {name} from {entry.source}: {error}") from error
    return path


def _download(entry: Card, path: Path) -> None:
    from requests import Session
    from requests.adapters import HTTPAdapter, Retry

    url, headers = _on_hub(entry) if entry.source.startswith("hf://") else (entry.source, {})
    note(f"Downloading {entry.name} from {entry.source}")
    retry = Retry(4, connect=1, read=1, status_forcelist=_BUSY, backoff_factor=0.5, respect_retry_after_header=False)
    with Session() as session, atomic_path(path) as partial:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        with session.get(url, headers=headers, stream=True, timeout=TIMEOUT_S) as response:
            response.raise_for_status()
            megabytes = -(-(response.raw.length_remaining or 0) >> 20) or None
            with partial.open("wb") as file, progress_bar() as bar:
                file.writelines(bar.track(response.iter_content(1 << 20), megabytes, description="Megabytes"))
        if sha256(partial) != entry.sha256:
            raise OSError(f"the file does not have the checksum that {entry.index} gives.")


def _on_hub(entry: Card) -> tuple[str, dict[str, str]]:
    """A hub file's address, and the headers with the user's token."""
    from huggingface_hub import constants, hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    if not (match := _HUB.fullmatch(entry.source)):
        raise InputError(f"The source of {entry.name} must read hf://OWNER/REPOSITORY[@REVISION]/FILE.")
    if constants.HF_HUB_OFFLINE:
        raise OSError("HF_HUB_OFFLINE is set.")
    try:
        return hf_hub_url(match["repo_id"], match["filename"], revision=match["revision"]), build_hf_headers()
    except ValueError as error:
        raise InputError(f"The source of {entry.name} names no hub repository: {error}") from error

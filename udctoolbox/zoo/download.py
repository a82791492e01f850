"""Getting a zoo model's file, checked against its checksum."""

import hashlib
import re
from pathlib import Path

from udctoolbox.core.console import console, note
from udctoolbox.core.files import atomic_path, cache_dir, make_folder
from udctoolbox.errors import InputError
from udctoolbox.zoo.index import Card, card

_HUB = re.compile(r"hf://(?P<repo_id>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<filename>.+)")


def pull(name: str) -> Path:
    """The file of a zoo model, downloaded into the cache if it is not there yet."""
    entry = card(name)
    if "://" not in entry.source:
        path = entry.index.parent / entry.source
        if not path.is_file():
            raise InputError(f"{entry.index} lists {path}, which does not exist.")
    else:
        try:
            path = _from_hub(entry) if entry.source.startswith("hf://") else _from_url(entry)
        except InputError:
            raise
        except Exception as error:  # two HTTP libraries, whose errors share no base
            raise OSError(f"Could not fetch {name} from {entry.source}: {error}") from error
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != entry.sha256:
            raise InputError(f"{path} does not have the checksum that {entry.index} gives for {name}.")
    return path


def _from_url(entry: Card) -> Path:
    import pooch

    target = make_folder(cache_dir("zoo")) / f"{entry.sha256}.safetensors"
    if not target.exists() or pooch.file_hash(target) != entry.sha256:
        note(f"Downloading {entry.name} from {entry.source}")
        with atomic_path(target) as partial:
            pooch.HTTPDownloader(progressbar=console.is_terminal)(entry.source, partial, None)
            if pooch.file_hash(partial) != entry.sha256:
                raise OSError("the file does not have the checksum that the index gives.")
    return target


def _from_hub(entry: Card) -> Path:
    from huggingface_hub import hf_hub_download

    if not (match := _HUB.fullmatch(entry.source)):
        raise InputError(f"The source of {entry.name} must read hf://OWNER/REPOSITORY[@REVISION]/FILE.")
    folder = make_folder(cache_dir("zoo") / entry.sha256)
    if (cached := folder / match["filename"]).is_file():
        return cached
    note(f"Downloading {entry.name} from {entry.source}")
    return Path(hf_hub_download(match["repo_id"], match["filename"], revision=match["revision"], local_dir=folder))

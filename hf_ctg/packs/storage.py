"""Saving and loading packs.

A prefix's folder is named after its content and the manifest is replaced last, in one step. So a save that stops at
any point leaves the earlier pack whole.
"""

import os
import re
import shutil
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitInfo, HfApi
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from hf_ctg.packs.card import CARD, CARD_MARK, model_card
from hf_ctg.packs.config import OWN_CONFIG, PEFT_CONFIG
from hf_ctg.packs.identity import check_shape, is_hub_id
from hf_ctg.packs.manifest import MANIFEST, Entry, Manifest
from hf_ctg.packs.pack import Pack
from hf_ctg.packs.prefix import WEIGHTS, Prefix
from hf_ctg.packs.source import Source

PREFIX_FILES = (PEFT_CONFIG, OWN_CONFIG, WEIGHTS)
SHARED_HUB_KWARGS = ("token", "cache_dir", "local_files_only", "force_download")


def load_base(name: str | Path, **kwargs: Any) -> PreTrainedModel:
    if not Path(name).is_dir() and not is_hub_id(str(name)):
        raise FileNotFoundError(f"The base model {name} is not a folder or a Hub id. Say where it is now.")
    return AutoModelForCausalLM.from_pretrained(str(name), use_safetensors=True, trust_remote_code=False, **kwargs)


def load_tokenizer(name: str, **kwargs: Any) -> PreTrainedTokenizerBase | None:
    """The model's tokenizer, ready for batches of prompts, or None for a folder that holds only weights."""
    if not name or (Path(name).is_dir() and not any(Path(name).glob("tokenizer*"))):
        return None
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left", trust_remote_code=False, **kwargs)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load(
    name: str | Path,
    base_model: PreTrainedModel | str | Path | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    **kwargs: Any,
) -> Pack:
    """Open a pack. From the Hub, each prefix is downloaded when it is first used."""
    hub_kwargs = {key: kwargs.pop(key) for key in SHARED_HUB_KWARGS if key in kwargs}
    source = Source(name, subfolder, revision=revision, **hub_kwargs)
    manifest = Manifest.read(source)
    if base_model is None:
        base_model, hub_kwargs["revision"] = manifest.base_model.name, manifest.base_model.revision
        if not base_model or not (source.folder or is_hub_id(base_model)):
            raise ValueError(f"{source} names no base model on the Hub. Pass the model as base_model.")
    pack = Pack(load_base(base_model, **hub_kwargs, **kwargs) if isinstance(base_model, str | Path) else base_model)
    manifest.base_model.check(pack.identity)
    if pack.identity.name == manifest.base_model.name and manifest.base_model.revision:
        pack.identity = manifest.base_model
    pack.tokenizer = tokenizer or load_tokenizer(pack.base.name_or_path, **hub_kwargs)
    pack.records = manifest.attributes
    for entry in manifest.prefixes:
        fetch = partial(_load_prefix, source, entry, pack.base)
        pack.slots[entry.attribute, entry.value] = fetch() if source.folder else fetch
    pack.held |= pack.slots.keys()
    return pack


def save(pack: Pack, folder: str | Path, half: bool = False, overwrite: bool = False) -> None:
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _replaceable(pack, folder, overwrite)
    with TemporaryDirectory(dir=folder, prefix=".saving-") as scratch:
        entries = [_save_prefix(pack, key, Path(scratch, "prefix"), folder, half) for key in list(pack.slots)]
        manifest = Manifest(base_model=pack.identity, attributes=pack.records, prefixes=entries)
        card = folder / CARD
        is_ours = not card.exists() or (earlier and earlier.card_sha256 == sha256(card.read_bytes()).hexdigest())
        _write_index(manifest, Path(scratch), folder.resolve().name)
        _publish(Path(scratch, MANIFEST), folder / MANIFEST)
        if is_ours:
            _publish(Path(scratch, CARD), card)
    for name in {entry.folder for entry in (earlier.prefixes if earlier else ())} - {entry.folder for entry in entries}:
        shutil.rmtree(folder / name, ignore_errors=True)


def push(
    name: str | Path,
    repo_id: str,
    private: bool | None = None,
    token: str | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
) -> CommitInfo:
    """Upload a saved pack in one commit: its manifest, card and prefixes, and nothing else in its folder."""
    source = Source(name)
    manifest = Manifest.read(source)
    if not is_hub_id(manifest.base_model.name or ""):
        manifest.base_model.name = None
    card = source.path(CARD).read_bytes() if source.has(CARD) else b""
    edited = CARD_MARK in card and sha256(card).hexdigest() != manifest.card_sha256
    api = HfApi(token=token)
    with TemporaryDirectory() as scratch:
        for entry in manifest.prefixes:
            _verify(source, entry)
            Path(scratch, entry.folder).mkdir(exist_ok=True)
            for file in PREFIX_FILES:
                shutil.copyfile((source / entry.folder).path(file), Path(scratch, entry.folder, file))
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if revision:
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        _write_index(manifest, Path(scratch), repo_id)
        if edited:
            Path(scratch, CARD).write_bytes(card)
        return api.upload_folder(repo_id=repo_id, folder_path=scratch, revision=revision, commit_message=commit_message)


def _replaceable(pack: Pack, folder: Path, overwrite: bool) -> Manifest | None:
    """The pack that is in the folder now. It may not have prefixes that this pack never knew of."""
    if not (folder / MANIFEST).exists():
        return None
    try:
        earlier = Manifest.read(Source(folder))
    except ValueError as error:
        if overwrite:
            return None
        raise ValueError(
            f"{folder} holds a pack that cannot be read. Save elsewhere, or pass overwrite=True."
        ) from error
    lost = sorted({entry.attribute for entry in earlier.prefixes if (entry.attribute, entry.value) not in pack.held})
    if lost and not overwrite:
        raise ValueError(
            f"{folder} holds a pack whose prefixes for {', '.join(lost)} this save would delete. Merge that pack "
            "into the model first, save elsewhere, or pass overwrite=True to save_pretrained."
        )
    return earlier


def _digest(source: Source) -> str:
    return sha256(b"".join(source.path(file).read_bytes() for file in PREFIX_FILES)).hexdigest()


def _verify(source: Source, entry: Entry) -> None:
    if _digest(source / entry.folder) != entry.sha256:
        raise ValueError(
            f"{source / entry.folder} is truncated or was changed: its checksum differs from the one in {MANIFEST}. "
            "Download or save the pack again."
        )


def _load_prefix(source: Source, entry: Entry, base: PreTrainedModel) -> Prefix:
    _verify(source, entry)
    check_shape(prefix := Prefix.load(source / entry.folder), base)
    return prefix


def _save_prefix(pack: Pack, key: tuple[str, str | None], scratch: Path, folder: Path, half: bool) -> Entry:
    pack.prefix(*key).save(scratch, half)
    digest = _digest(Source(scratch))
    words = re.findall("[a-z0-9]+", f"{key[0][:24]} {(key[1] or 'general')[:24]}".lower())
    entry = Entry(attribute=key[0], value=key[1], folder="-".join([*words, digest[:8]]), sha256=digest)
    with suppress(FileNotFoundError):
        if _digest(Source(folder) / entry.folder) == digest:
            return entry
    (folder / entry.folder).mkdir(exist_ok=True)
    for file in PREFIX_FILES:
        _publish(scratch / file, folder / entry.folder / file)
    return entry


def _write_index(manifest: Manifest, folder: Path, name: str) -> None:
    card = str(model_card(manifest, name)).encode()
    manifest.card_sha256 = sha256(card).hexdigest()
    (folder / CARD).write_bytes(card)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")


def _publish(written: Path, target: Path) -> None:
    with written.open("rb+") as file:
        os.fsync(file.fileno())
    written.replace(target)

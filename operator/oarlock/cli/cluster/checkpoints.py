"""`oarlock checkpoints`: what is on a volume or in a bucket, judged by the trainer's own code."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from oarlock.api.base import Json
from oarlock.cli.cluster.volume import Volume
from oarlock.cli.terminal import UserError, duration_text, print_json, print_table, remark, size_text
from oarlock.formats import folder, retention, store
from oarlock.formats.manifest import Completion, Damaged, Manifest, NewerFormat, Record


@dataclass(frozen=True)
class Saved:
    """A checkpoint, or the exported model."""

    name: str
    step: int | None
    record: Record | None
    record_text: str
    time: float | None
    tags: list[str]
    """Which of final, latest and best it is."""
    damage: str | None = None
    url: str | None = None
    """Of its folder in a bucket."""


@dataclass(frozen=True)
class Contents:
    saved: list[Saved]
    """The model, then the checkpoints, newest first."""
    entries: list[Json]
    """All that is at the volume's top."""


def survey(volume: Volume) -> Contents:
    entries = volume.ask("survey")
    by_name = {entry["name"]: entry for entry in entries if entry["name"] == Path(entry["name"]).name != ".."}
    with tempfile.TemporaryDirectory() as scratch:
        for name, entry in by_name.items():
            Path(scratch, name).mkdir()
            for record in {Manifest.file_name, Completion.file_name} & entry["records"].keys():
                Path(scratch, name, record).write_text(entry["records"][record])
        try:
            return Contents([*_final(Path(scratch), by_name), *_checkpoints(Path(scratch), by_name)], entries)
        except NewerFormat:
            raise UserError(f"a newer Oarlock wrote {volume.description}; upgrade this command") from None


def _final(mirror: Path, entries: dict[str, Json]) -> list[Saved]:
    entry = entries.get(store.FINAL)
    if entry is None or Completion.file_name not in entry["records"]:
        return []
    try:
        record = Completion.read(mirror / store.FINAL)
    except Damaged as damage:
        return [Saved(store.FINAL, None, None, "", entry["time"], ["final"], str(damage))]
    return [
        Saved(
            store.FINAL,
            record.step,
            record,
            entry["records"][record.file_name],
            entry["time"],
            ["final"],
            url=entry.get("url"),
        )
    ]


def _checkpoints(mirror: Path, entries: dict[str, Json]) -> list[Saved]:
    history = folder.history(mirror)
    whole = [entry for entry in history if entry.manifest]
    holders = {"latest": next(iter(whole), None), "best": retention.best(whole)}
    return [
        Saved(
            name=entry.folder.name,
            step=entry.step,
            record=entry.manifest,
            record_text=entries[entry.folder.name]["records"].get(Manifest.file_name, ""),
            time=entry.manifest.saved_at if entry.manifest else None,
            tags=[tag for tag, holder in holders.items() if entry is holder],
            damage=entry.damage,
            url=entries[entry.folder.name].get("url"),
        )
        for entry in history
    ]


def show(volume: Volume, as_json: bool) -> None:
    contents = survey(volume)
    names = {saved.name for saved in contents.saved}
    others = [{key: entry[key] for key in ("name", "sizeBytes", "time")} for entry in contents.entries]
    others = [entry for entry in others if entry["name"] not in names]
    if as_json:
        print_json({"items": list(map(_as_json, contents.saved)), "otherFiles": others})
    elif contents.saved:
        header = ("NAME", "STEP", "SIZE", "EVAL-LOSS", "RANKS", "ZERO", "AGE", "NOTE")
        print_table([header, *map(_row, map(_as_json, contents.saved))])
        if "final" in (model := contents.saved[0]).tags and model.url:
            remark(f"The model is in {model.url}")
    else:
        remark(f"No checkpoints of the built-in trainer in {volume.description}.")
        if others:
            rows = [(entry["name"], _size(entry["sizeBytes"]), _age(entry["time"])) for entry in others]
            print_table([("NAME", "SIZE", "AGE"), *rows])


def _as_json(saved: Saved) -> Json:
    manifest = saved.record if isinstance(saved.record, Manifest) else None
    return {
        "name": saved.name,
        "step": saved.step,
        "sizeBytes": saved.record and saved.record.size_bytes,
        "evalLoss": manifest and manifest.eval_loss,
        "ranks": manifest and manifest.layout.ranks,
        "zeroStage": manifest and manifest.layout.zero_stage,
        "time": saved.time,
        "tags": saved.tags,
        "damage": saved.damage,
        **({"url": saved.url} if saved.url else {}),
    }


def _row(item: Json) -> list[object]:
    loss = None if item["evalLoss"] is None else f"{item['evalLoss']:.4f}"
    note = f"damaged: {item['damage']}" if item["damage"] else ",".join(item["tags"])
    cells = (item["step"], _size(item["sizeBytes"]), loss, item["ranks"], item["zeroStage"], _age(item["time"]), note)
    return [item["name"], *("-" if cell is None else cell for cell in cells)]


def _size(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else size_text(size_bytes).replace(" ", "")


def _age(moment: float | None) -> str:
    return "-" if moment is None else duration_text(time.time() - moment)

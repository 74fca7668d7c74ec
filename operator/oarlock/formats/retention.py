"""Which checkpoints to keep: pure decisions over manifests."""

from collections.abc import Collection, Iterable

from oarlock.formats.manifest import Lowest
from oarlock.formats.store import Entry, Location


def best_first(entries: Iterable[Entry]) -> list[Entry]:
    """Those with a loss on the latest evaluation set, lowest first. Of equals, the one that got there first leads."""
    rated = [entry for entry in entries if entry.eval_loss is not None]
    latest = max(rated, key=lambda entry: entry.order).eval_set if rated else None
    comparable = [entry for entry in rated if entry.eval_set == latest]
    return sorted(comparable, key=lambda entry: (entry.eval_loss, entry.step, -entry.writer))


def lowest(entries: Iterable[Entry]) -> Lowest | None:
    """The best evaluation on the latest set, whether or not its checkpoint is still there."""
    manifests = [entry.manifest for entry in sorted(entries, key=lambda entry: entry.order) if entry.manifest]
    rated = [one for one in manifests if one.lowest or one.eval_loss is not None]
    comparable = [one for one in rated if one.eval_set == rated[-1].eval_set]
    known = [Lowest(step=one.step, loss=one.eval_loss) for one in comparable if one.eval_loss is not None]
    return min([*known, *filter(None, [one.lowest for one in comparable[-1:]])], key=_by_loss, default=None)


def best(entries: Collection[Entry]) -> Entry | None:
    """None if the step with the lowest loss was not kept."""
    low = lowest(entries)
    return next((entry for entry in best_first(entries)[:1] if low and entry.eval_loss == low.loss), None)


def _by_loss(evaluation: Lowest) -> tuple[float, int]:
    return evaluation.loss, evaluation.step


def losses_on(eval_set: str | None, entries: Iterable[Entry]) -> list[float]:
    return [entry.eval_loss for entry in entries if entry.eval_loss is not None and entry.eval_set == eval_set]


def would_be_kept(eval_loss: float | None, kept_losses: Iterable[float], keep_best: int) -> bool:
    return eval_loss is not None and sum(loss <= eval_loss for loss in kept_losses) < keep_best


def kept(entries: Iterable[Entry], keep_last: int, keep_best: int) -> list[Entry]:
    """The newest and the best of `entries`, newest first. A step that was saved twice counts once."""
    by_step: dict[int, Entry] = {}
    for entry in sorted(entries, key=lambda entry: entry.order, reverse=True):
        by_step.setdefault(entry.step, entry)
    best = best_first(by_step.values())[:keep_best]
    return [entry for rank, entry in enumerate(by_step.values()) if rank < keep_last or entry in best]


def split(
    entries: Iterable[Entry], own: Entry, damaged: Collection[Location], keep_last: int, keep_best: int
) -> tuple[list[Entry], list[Entry]]:
    """What stays and what goes, now that `own` is committed.

    In neither list are a later writer's checkpoints, another run's, and folders whose files no manifest vouches for.
    """
    assert own.manifest
    ours = [
        entry
        for entry in entries
        if entry.order < own.order and entry.manifest and not entry.manifest.differences(own.manifest.fingerprint)
    ]
    stay = kept([own, *(entry for entry in ours if entry.folder not in damaged)], keep_last, keep_best)
    return stay, [entry for entry in ours if entry not in stay]

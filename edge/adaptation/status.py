"""The state of adaptation: whether there are enough labels, whether it is running, and its last outcome.

The outcome is stored beside the models so that the web page can show it. This module imports no fitting code.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum
from typing import Literal, NamedTuple

from edge.config.station import Station
from edge.i18n.translation import _, ngettext
from edge.system import clock
from edge.system.files import write_atomically
from edge.system.locks import acquire_lock, open_lock
from edge.system.stored_json import FORBID_EXTRA_KEYS, InvalidDataError, read_json

MIN_LABEL_COUNT = 20
MIN_NON_BLAST_COUNT = 5  # without these labels, a model that calls everything blast would look perfect
MIN_PHOTO_COUNT = 3

_OUTCOME_FILE_NAME = "learning.json"
_LOCK_FILE_NAME = "learning.lock"
_PROCESS_TIMEOUT_SECONDS = 6 * 3600  # A Raspberry Pi may have to scan 1,500 reviewed photos.

# "unlearnt": the labels no longer improve the base model, so that replaced an adapted model.
type OutcomeKind = Literal[
    "running", "installed", "upgraded", "unlearnt", "up_to_date", "no_better", "too_few", "not_adaptable", "failed"
]


@dataclass(frozen=True)
class Readiness:
    """The label counts that decide whether a correction can be fitted and cross-validated."""

    label_count: int
    non_blast_count: int
    photo_count: int  # distinct photos that have a label

    @property
    def missing_label_count(self) -> int:
        """The smallest number of further labels that could satisfy all three minimums."""
        return max(
            MIN_LABEL_COUNT - self.label_count,
            MIN_NON_BLAST_COUNT - self.non_blast_count,
            MIN_PHOTO_COUNT - self.photo_count,
            0,
        )

    @property
    def is_ready(self) -> bool:
        """Whether all three minimums are met."""
        return self.missing_label_count == 0

    def format_message(self) -> str:
        """Return a translated sentence that names the first unmet minimum, or says that all are met."""
        if self.label_count < MIN_LABEL_COUNT:
            return _(
                "Labels so far: %(have)s of the %(need)s that learning needs.",
                have=self.label_count,
                need=MIN_LABEL_COUNT,
            )
        if self.non_blast_count < MIN_NON_BLAST_COUNT:
            return ngettext(
                "Learning needs %(count)s more label that is not blast, to check for false alarms.",
                "Learning needs %(count)s more labels that are not blast, to check for false alarms.",
                MIN_NON_BLAST_COUNT - self.non_blast_count,
            )
        if self.photo_count < MIN_PHOTO_COUNT:
            return _("Learning needs labels on more photos.")
        return _("There are enough labels to learn from.")


class Metric(Enum):
    """An event that is counted over the labels to which it applies. The values are stored in the outcome's JSON."""

    BLAST_DETECTED = "found"  # of blast labels
    HEALTHY_AS_BLAST = "false_alarms"
    OTHER_DISEASE_AS_BLAST = "confused"
    OTHER_DISEASE_IDENTIFIED = "named"
    DAMAGE_DETECTED = "noticed"  # of all diseased labels
    HEALTHY_AS_DAMAGE = "false_damage"


_MISTAKE_METRICS = (Metric.HEALTHY_AS_BLAST, Metric.OTHER_DISEASE_AS_BLAST, Metric.HEALTHY_AS_DAMAGE)


@dataclass(frozen=True)
class MetricChange:
    """For how many of `total` applicable samples the metric `name` held, before and after adaptation."""

    __pydantic_config__ = FORBID_EXTRA_KEYS

    name: str = field(metadata={"alias": "name"})  # a value of `Metric`
    before: int = field(metadata={"alias": "before"})
    after: int = field(metadata={"alias": "after"})
    total: int = field(metadata={"alias": "total"})


class MetricRow(NamedTuple):
    """A `MetricChange` for display, with a translated `title`. `gain` is negative if the metric got worse."""

    title: str
    before: int
    after: int
    total: int
    gain: int

    def format_trend(self) -> str:
        """Return a translated word for the direction of the change."""
        if not self.gain:
            return _("No change")
        return _("Better") if self.gain > 0 else _("Worse")


def list_metric_rows(changes: Sequence[MetricChange]) -> list[MetricRow]:
    """Return a row for each of `changes` whose metric is known and applied to at least one label."""
    titles_by_metric = {
        Metric.BLAST_DETECTED: _("Blast found"),
        Metric.HEALTHY_AS_BLAST: _("False alarms"),
        Metric.OTHER_DISEASE_AS_BLAST: _("Other diseases taken for blast"),
        Metric.OTHER_DISEASE_IDENTIFIED: _("Other diseases named"),
        Metric.DAMAGE_DETECTED: _("Damage seen where there is some"),
        Metric.HEALTHY_AS_DAMAGE: _("Damage seen where there is none"),
    }
    rows = []
    for change in changes:
        if change.total and change.name in Metric:
            metric = Metric(change.name)
            gain = change.before - change.after if metric in _MISTAKE_METRICS else change.after - change.before
            rows.append(MetricRow(titles_by_metric[metric], change.before, change.after, change.total, gain))
    return rows


@dataclass(frozen=True)
class AdaptationOutcome:
    """The result of one adaptation or model upgrade. Each alias is the field's key in the stored JSON."""

    __pydantic_config__ = FORBID_EXTRA_KEYS

    kind: OutcomeKind = field(metadata={"alias": "kind"})
    timestamp: datetime = field(default_factory=lambda: clock.now(), metadata={"alias": "at"})
    label_count: int = field(default=0, metadata={"alias": "labels"})
    # From the model that was in use to the one that was installed. Release 0.3.0 stored cross-validated counts.
    changes: tuple[MetricChange, ...] = field(default=(), metadata={"alias": "changes"})
    # The file name and version of the model that was installed, if any.
    installed_file_name: str = field(default="", metadata={"alias": "file"})
    version: str = field(default="", metadata={"alias": "version"})
    # The previously adapted model that stayed in use, if no model was installed.
    retained_file_name: str = field(default="", metadata={"alias": "kept"})
    notes: tuple[str, ...] = field(default=(), metadata={"alias": "notes"})  # in English, for the command line
    is_rolled_back: bool = field(default=False, metadata={"alias": "undone"})
    # Whether the labels improved the base model. Release 0.3.0 did not store this.
    is_adapted: bool | None = field(default=None, metadata={"alias": "adapted"})
    # Whether photos from an earlier `--from` could not be used.
    has_lost_photos: bool = field(default=False, metadata={"alias": "lost_photos"})

    @property
    def has_worse_metric(self) -> bool:
        """Whether any metric got worse."""
        return any(row.gain < 0 for row in self.list_metric_rows())

    def format_message(self) -> str:
        """Return a translated summary. It is in the past tense, so that it stays true when it is shown later."""
        messages_by_kind = {
            "running": _("Learning is under way."),
            "installed": self._format_learnt_message(),
            "upgraded": _("The station moved to the newer model."),
            "unlearnt": _("Your labels no longer improved the model, so it forgot what it had learnt from them."),
            "up_to_date": _("The model had already learnt from these labels."),
            "no_better": _("What was learnt was no better, so the model was left as it was."),
            "too_few": _("There were too few labels to learn from."),
            "not_adaptable": _("This model cannot learn. Go back to the model that came with Blastwatch."),
            "failed": _("Learning stopped before it finished, so the model was left as it was."),
        }
        sentences = [messages_by_kind[self.kind]]
        if self.kind == "upgraded" and self.label_count:
            is_adapted = bool(self.changes) if self.is_adapted is None else self.is_adapted
            sentences.append(
                self._format_learnt_message() if is_adapted else _("Your labels were too few, or did not improve it.")
            )
        if self.is_rolled_back:
            sentences.append(_("This was undone later."))
        return " ".join(sentences)

    def _format_learnt_message(self) -> str:
        if self.has_worse_metric:
            return _("The model learnt from your labels, but some of its results on them got worse.")
        if any(row.gain for row in self.list_metric_rows()):
            return _("The model learnt from your labels, and did better on them.")
        return _("The model learnt from your labels, and its results on them stayed the same.")

    def format_next_step(self) -> str:
        """Return a translated sentence that tells the user what to do now, or an empty string."""
        if self.is_rolled_back or self.kind in ("running", "not_adaptable"):
            return ""
        if self.kind == "failed":
            return _("Try again.")
        if self.has_lost_photos:
            return _("Some labelled photos could not be used. Give their folder again with “edge adapt --from”.")
        if self.installed_file_name and self.kind != "unlearnt" and self.has_worse_metric:
            return _("If the results that got worse matter more to you, go back to the earlier model.")
        return _("Review more photos, including real blast, and then learn again.")

    def list_metric_rows(self) -> list[MetricRow]:
        """Return the rows of `changes`."""
        return list_metric_rows(self.changes)


def save_outcome(station: Station, outcome: AdaptationOutcome) -> None:
    """Store `outcome` atomically as the last outcome of `station`."""
    document = {
        "kind": outcome.kind,
        "at": outcome.timestamp.isoformat(),
        "labels": outcome.label_count,
        "changes": [
            {"name": change.name, "before": change.before, "after": change.after, "total": change.total}
            for change in outcome.changes
        ],
        "file": outcome.installed_file_name,
        "version": outcome.version,
        "kept": outcome.retained_file_name,
        "notes": outcome.notes,
        "undone": outcome.is_rolled_back,
        "adapted": outcome.is_adapted,
        "lost_photos": outcome.has_lost_photos,
    }
    write_atomically(station.models_directory / _OUTCOME_FILE_NAME, json.dumps(document).encode())


def get_last_outcome(station: Station) -> AdaptationOutcome | None:
    """Return the last outcome of `station`, updated for a crash or a rollback since it was stored.

    The result is None if there is no readable outcome, or if the model that it retained has been rolled back.
    """
    outcome = _read_outcome(station)
    if outcome and outcome.kind == "running":
        with _open_adaptation_lock(station) as descriptor:
            if acquire_lock(descriptor, timeout_seconds=0):
                # No process is adapting. Read again under the lock, since one may have finished in the meantime.
                outcome = _read_outcome(station)
                if outcome and outcome.kind == "running":
                    return replace(outcome, kind="failed")
    if outcome is None:
        return None
    if outcome.retained_file_name and not (station.models_directory / outcome.retained_file_name).exists():
        return None
    if outcome.installed_file_name:
        return replace(outcome, is_rolled_back=not (station.models_directory / outcome.installed_file_name).exists())
    return outcome


def _read_outcome(station: Station) -> AdaptationOutcome | None:
    try:
        return read_json(station.models_directory / _OUTCOME_FILE_NAME, AdaptationOutcome)
    except FileNotFoundError, InvalidDataError:
        return None


def _open_adaptation_lock(station: Station) -> AbstractContextManager[int]:
    """Open the file on which each adapting process holds a shared lock. The kernel releases it if the process dies."""
    station.models_directory.mkdir(parents=True, exist_ok=True)
    return open_lock(station.models_directory / _LOCK_FILE_NAME)


@contextmanager
def mark_running(station: Station) -> Iterator[None]:
    """Report adaptation as running on `station`. It counts as failed unless the block saves another outcome."""
    with _open_adaptation_lock(station) as descriptor:
        acquire_lock(descriptor, shared=True)
        save_outcome(station, AdaptationOutcome("running"))
        yield


def start_adaptation(station: Station, upgrade: bool = False) -> bool:
    """Start `edge adapt`, or with `upgrade` `edge model upgrade`, for `station` in the background.

    A subprocess is used because it returns its memory to the system when it exits.

    Returns:
        False if an adaptation is already running, in which case nothing is started.
    """
    subcommand = ["model", "upgrade"] if upgrade else ["adapt"]
    command = [sys.executable, "-P", "-m", "edge", *subcommand, "--data-dir", str(station.data_directory)]
    if station.config_path:
        command += ["--config", str(station.config_path)]
    with _open_adaptation_lock(station) as descriptor:
        if not acquire_lock(descriptor, timeout_seconds=0):
            return False
        acquire_lock(descriptor, shared=True)
        save_outcome(station, AdaptationOutcome("running"))
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, pass_fds=[descriptor])  # it inherits the lock
    threading.Thread(target=_wait_or_kill, args=[process], daemon=True).start()
    return True


def _wait_or_kill(process: subprocess.Popen[bytes]) -> None:
    try:
        process.wait(_PROCESS_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()

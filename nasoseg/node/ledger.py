"""What must outlast a kill: each study's last result, the queue of files to send, and what has been sent.

It is one SQLite file, so that a result is recorded and queued in a single step.
"""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nasoseg.atomic import writing
from nasoseg.errors import UserError
from nasoseg.node.settings import Destination

NODE_FOLDER = ".node"

State = Literal["waiting", "sent", "replaced", "unsupported"]

_FORMAT_VERSION = 1
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS studies (
    key TEXT PRIMARY KEY, case_name TEXT UNIQUE COLLATE NOCASE, listing TEXT, inputs TEXT, structure_set TEXT
);
CREATE TABLE IF NOT EXISTS queue (
    id INTEGER PRIMARY KEY, destination TEXT, title TEXT, case_name TEXT, structure_set TEXT, uid TEXT,
    state TEXT, content BLOB, UNIQUE (destination, uid)
);
CREATE INDEX IF NOT EXISTS waiting ON queue (destination, id) WHERE state = 'waiting';
CREATE TABLE IF NOT EXISTS seen (key TEXT PRIMARY KEY);
PRAGMA user_version = {_FORMAT_VERSION};
COMMIT;
"""
_LOCK_WAIT_S = 30


@dataclass(frozen=True)
class StudyRecord:
    """`listing` is of the files last dealt with; `inputs` are digests of the volumes behind the standing result.

    `structure_set` is the UID of the last one that was queued.
    """

    key: str
    case: str
    listing: str = ""
    inputs: frozenset[str] = frozenset()
    structure_set: str | None = None


@dataclass(frozen=True)
class Parcel:
    """A case's DICOM files by their UIDs, in the order of sending: the structure set comes last."""

    case: str
    files: dict[str, bytes]

    @property
    def structure_set(self) -> str:
        return list(self.files)[-1]


@dataclass(frozen=True)
class Queued:
    case: str
    uid: str
    is_structure_set: bool


class Ledger:
    """Any thread or process may use it."""

    def __init__(self, output: Path) -> None:
        self.folder = output / NODE_FOLDER
        self._path = self.folder / "ledger.sqlite"
        with writing(output):
            self.folder.mkdir(exist_ok=True)
        with self._step() as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > _FORMAT_VERSION:
                raise UserError(self._path, "is in a format that this release does not know; upgrade nasoseg.")
            if not version:
                database.executescript(_TABLES)

    @contextmanager
    def _step(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=_LOCK_WAIT_S)) as database, database:
                # A file that was sent names its patient, so its pages are wiped.
                database.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON;")
                yield database
        except sqlite3.OperationalError as error:
            raise UserError(self._path, f"cannot be written ({error}); check the disk and the permissions.") from error
        except sqlite3.DatabaseError as error:
            problem = "is damaged; move it away, and run nasoseg send for what was still to be sent."
            raise UserError(self._path, problem) from error

    def study(self, key: str) -> StudyRecord | None:
        with self._step() as database:
            row = database.execute("SELECT * FROM studies WHERE key = ?", [key]).fetchone()
        return row and StudyRecord(key, row[1], row[2], frozenset(row[3].split()), row[4])

    def has_case(self, name: str) -> bool:
        with self._step() as database:
            return bool(database.execute("SELECT 1 FROM studies WHERE case_name = ?", [name]).fetchone())

    def record(self, study: StudyRecord, parcel: Parcel | None = None, to: Sequence[Destination] = ()) -> None:
        with self._step() as database:
            values = study.key, study.case, study.listing, " ".join(sorted(study.inputs)), study.structure_set
            database.execute("REPLACE INTO studies VALUES (?, ?, ?, ?, ?)", values)
            for destination in to:
                if parcel:
                    _queue(database, parcel, destination, again=False)

    def queue(self, parcel: Parcel, to: Sequence[Destination], *, again: bool = False) -> None:
        """Each file that has not been sent there yet or, with `again`, all."""
        with self._step() as database:
            for destination in to:
                _queue(database, parcel, destination, again=again)

    def waiting(self, destination: Destination) -> list[Queued]:
        with self._step() as database:
            rows = database.execute(
                "SELECT case_name, uid, uid = structure_set FROM queue "
                "WHERE state = 'waiting' AND destination = ? ORDER BY id",
                [str(destination)],
            )
            return [Queued(case, uid, bool(is_structure_set)) for case, uid, is_structure_set in rows]

    def state(self, destination: Destination, uid: str) -> State | None:
        with self._step() as database:
            query = "SELECT state FROM queue WHERE destination = ? AND uid = ?"
            row = database.execute(query, [str(destination), uid]).fetchone()
        return row and row[0]

    def content(self, destination: Destination, uid: str) -> bytes | None:
        """None once it waits no longer."""
        with self._step() as database:
            query = "SELECT content FROM queue WHERE destination = ? AND uid = ?"
            row = database.execute(query, [str(destination), uid]).fetchone()
        return row and row[0]

    def close(self, destination: Destination, file: Queued, state: State) -> None:
        """Once a structure set has arrived, none that it replaces may follow it."""
        values = {"to": str(destination), "uid": file.uid, "case": file.case, "state": state}
        with self._step() as database:
            database.execute(
                "UPDATE queue SET state = :state, content = NULL WHERE destination = :to AND uid = :uid", values
            )
            if file.is_structure_set:
                database.execute(
                    "UPDATE queue SET state = 'replaced', content = NULL "
                    "WHERE state = 'waiting' AND destination = :to AND case_name = :case AND structure_set != :uid "
                    "AND id < (SELECT id FROM queue WHERE destination = :to AND uid = :uid)",
                    values,
                )

    def follow(self, destinations: Sequence[Destination]) -> dict[str, int]:
        """Readdress the files of a title that has moved; count, by address, those whose destination is gone."""
        current = {str(destination) for destination in destinations}
        query = "SELECT destination, title, count(*) FROM queue WHERE state = 'waiting' GROUP BY destination, title"
        stranded = {}
        with self._step() as database:
            for address, title, count in database.execute(query).fetchall():
                heirs = [str(one) for one in destinations if one.title == title]
                if address not in current and len(heirs) == 1:
                    change = "UPDATE OR REPLACE queue SET destination = ? WHERE state = 'waiting' AND destination = ?"
                    database.execute(change, [heirs[0], address])
                elif address not in current:
                    stranded[address] = count
        return stranded

    def seen_files(self) -> set[str]:
        """Digests of the files in a watched folder that have been dealt with."""
        with self._step() as database:
            return {key for (key,) in database.execute("SELECT key FROM seen")}

    def note_seen(self, new: Collection[str], gone: Collection[str]) -> None:
        with self._step() as database:
            database.executemany("REPLACE INTO seen VALUES (?)", zip(new))
            database.executemany("DELETE FROM seen WHERE key = ?", zip(gone))


def _queue(database: sqlite3.Connection, parcel: Parcel, destination: Destination, *, again: bool) -> None:
    for uid, content in parcel.files.items():
        stale = "DELETE FROM queue WHERE destination = ? AND uid = ? AND (? OR state != 'sent')"
        database.execute(stale, [str(destination), uid, again])
        values = str(destination), destination.title, parcel.case, parcel.structure_set, uid, content
        database.execute("INSERT OR IGNORE INTO queue VALUES (NULL, ?, ?, ?, ?, ?, 'waiting', ?)", values)

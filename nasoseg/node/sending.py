"""Sending structure sets and registrations from the queue, for the node and for any output folder."""

import hashlib
import io
import socket
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pydicom
from filelock import FileLock, Timeout
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from nasoseg.batch.processes import unexpected
from nasoseg.discovery.origin import digest
from nasoseg.discovery.site import read_rules
from nasoseg.errors import Place, Tell, UserError, unheard
from nasoseg.node.ledger import NODE_FOLDER, Ledger, Parcel, Queued
from nasoseg.node.receiver import hang_up
from nasoseg.node.settings import Destination, NodeSettings, Tls
from nasoseg.outputs.result import REGISTRATION_FILE, RESULT_FILE, RTSTRUCT_FILE, Result, read_result

_CONNECTING_S, _ANSWER_S = 10, 60
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 60
# The pause is a share of the time for which sending has failed, so a short outage costs little.
_PAUSE_SHARE = 0.1
_GLANCE_S = 0.05
_REPEAT_AFTER_S, _MOST_REMEMBERED = 600, 1000


@dataclass(frozen=True)
class Delivery:
    """A case at one destination. `error` says why it is not there; `is_skipped` that it was there already."""

    case: str
    destination: str
    is_skipped: bool = False
    error: str | None = None


def send(output: Place, *, rules: Place, again: bool = False, wait: float = 30, tell: Tell = unheard) -> list[Delivery]:
    """Send the contours of an output folder, or of one case's, to the destinations in the site file `rules`.

    What a destination has had is sent only with `again`. One that is down is tried for `wait` seconds.
    """
    output, settings = Path(output), NodeSettings.of(read_rules(Path(rules)), Path(rules))
    if not settings.destinations:
        raise UserError(rules, "names no destination; add [[node.destinations]] with its title, host and port.")
    is_one_case = (output / RESULT_FILE).exists()
    folders = [output.resolve()] if is_one_case else sorted(path.parent for path in output.glob(f"[!.]*/{RESULT_FILE}"))
    if not folders:
        raise UserError(output, "holds no result; give the folder that segment or complete wrote.")
    # A case shares its batch's record of what was sent.
    home = folders[0].parent
    ledger = Ledger(home if any((home / name).exists() for name in (NODE_FOLDER, "summary.csv")) else output)
    ours: dict[str, list[str]] = {}
    deliveries: dict[tuple[str, Destination], Delivery] = {}
    for folder in folders:
        try:
            parcel = parcel_in(folder, read_result(folder))
        except UserError as error:
            deliveries |= {
                (folder.name, to): Delivery(folder.name, str(to), error=str(error)) for to in settings.destinations
            }
            continue
        ours[folder.name] = list(parcel.files)
        for to in settings.destinations:
            is_there = not again and all(ledger.state(to, file) == "sent" for file in parcel.files)
            deliveries[folder.name, to] = Delivery(folder.name, str(to), is_skipped=is_there)
        ledger.queue(parcel, settings.destinations, again=again)
    only = {file for files in ours.values() for file in files}
    with couriers_for(settings, ledger, without_repeats(tell), only) as couriers:
        while not all(courier.is_done_trying(wait) for courier in couriers):
            time.sleep(_GLANCE_S)
    for case, to in deliveries:
        if states := {ledger.state(to, file) for file in ours.get(case, ())} - {"sent"}:
            problem = "has not reached {}; run the same command when that is mended."
            if states == {"unsupported"}:
                problem = "its structure set has reached {}, which takes no registration; import that by hand."
            deliveries[case, to] = Delivery(case, str(to), error=f"{case}: {problem.format(to)}")
    return list(deliveries.values())


def without_repeats(tell: Tell) -> Tell:
    """For a log that runs for months: each remark is made at most once in ten minutes."""
    told_at: dict[str, float] = {}
    lock = threading.Lock()

    def once(remark: str) -> None:
        with lock:
            if remark not in told_at or time.monotonic() - told_at[remark] > _REPEAT_AFTER_S:
                if len(told_at) >= _MOST_REMEMBERED:
                    told_at.clear()
                told_at[remark] = time.monotonic()
                tell(remark)

    return once


def parcel_in(folder: Path, result: Result | None) -> Parcel:
    """Only files that `result` vouches for: what lies beside a failed one is from other scans."""
    if result is None:
        raise UserError(folder / RESULT_FILE, "cannot be read, so the case is not sent; outline it again.")
    if result.status == "failed":
        raise UserError(folder, f"failed, so nothing is sent; {RESULT_FILE} says why.")
    if RTSTRUCT_FILE not in result.sha256:
        raise UserError(folder, "was made from NIfTI, so it has no RTSTRUCT to send; outline the DICOM series.")
    files = {}
    for name in filter(result.sha256.get, (REGISTRATION_FILE, RTSTRUCT_FILE)):
        try:
            content = (folder / name).read_bytes()
        except OSError as error:
            raise UserError(folder / name, "is missing or may not be read; outline the case again.") from error
        if hashlib.sha256(content).hexdigest() != result.sha256[name]:
            raise UserError(folder / name, "was changed after nasoseg wrote it, so it is not sent; import it by hand.")
        files[str(pydicom.dcmread(io.BytesIO(content), specific_tags=["SOPInstanceUID"]).SOPInstanceUID)] = content
    return Parcel(folder.name, files)


@contextmanager
def couriers_for(
    settings: NodeSettings, ledger: Ledger, tell: Tell, only: Collection[str] | None = None
) -> Iterator[Sequence["Courier"]]:
    """One a destination, so that one that is down holds up no other. `only` limits them to files of these UIDs."""
    couriers = [Courier(destination, settings, ledger, tell, only) for destination in settings.destinations]
    with ExitStack() as running:
        for courier in couriers:
            courier.start()
            running.callback(courier.stop)
        yield couriers


class Courier(threading.Thread):
    def __init__(
        self, destination: Destination, settings: NodeSettings, ledger: Ledger, tell: Tell, only: Collection[str] | None
    ) -> None:
        super().__init__(daemon=True)
        self._to, self._ledger, self._tell, self._only = destination, ledger, tell, only
        self._tls = (settings.tls or Tls()).context(is_server=False) if destination.tls else None
        self._entity = AE(settings.title)
        self._entity.connection_timeout = self._entity.acse_timeout = _CONNECTING_S
        self._entity.dimse_timeout = self._entity.network_timeout = _ANSWER_S
        # Every peer must take implicit VR, and a long contour fits no other.
        for sop_class in (uid.RTStructureSetStorage, uid.SpatialRegistrationStorage):
            self._entity.add_requested_context(sop_class, uid.ImplicitVRLittleEndian)
        self._association: Association | None = None
        self._woken, self._is_stopped = threading.Event(), False
        self._is_through = False
        self._failed_for_s: float | None = None

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._is_stopped = True
        self.wake()
        if self._association:
            hang_up(self._association)
        self.join(_CONNECTING_S + 1)

    def is_done_trying(self, patience_s: float) -> bool:
        """It turns true only between attempts, so that one that goes well is not cut short."""
        return self._is_through or (self._failed_for_s is not None and self._failed_for_s >= patience_s)

    def run(self) -> None:
        failing_since = None
        while not self._is_stopped:
            self._woken.clear()
            self._is_through = self._deliver()
            if self._is_through:
                failing_since, self._failed_for_s, pause_s = None, None, float(_LONGEST_PAUSE_S)
            else:
                failing_since = failing_since or time.monotonic()
                self._failed_for_s = time.monotonic() - failing_since
                pause_s = _FIRST_PAUSE_S + _PAUSE_SHARE * self._failed_for_s
            self._woken.wait(min(pause_s, _LONGEST_PAUSE_S))

    def _deliver(self) -> bool:
        """Whether nothing is left waiting."""
        try:
            # The node and `send` may serve one queue at once.
            with FileLock(self._ledger.folder / f"sending-{digest(str(self._to))}.lock").acquire(1):
                files = [one for one in self._ledger.waiting(self._to) if self._only is None or one.uid in self._only]
                try:
                    return sum(self._send(file) for file in files if not self._is_stopped) == len(files)
                finally:
                    if self._association and self._association.is_established:
                        self._association.release()
                    self._association = None
        except Timeout:
            return False
        except Exception as error:  # the queue must outlive any fault
            self._tell(str(error) if isinstance(error, UserError) else f"{self._to}: sending {unexpected(error)}")
            return False

    def _send(self, file: Queued) -> bool:
        """Whether it waits no longer. A file that is refused holds up no other."""
        if (content := self._ledger.content(self._to, file.uid)) is None:
            return True
        dataset = pydicom.dcmread(io.BytesIO(content))
        what = "structure set" if file.is_structure_set else "registration"
        if not (self._association and self._association.is_established):
            self._association = self._associate()
        if all(context.abstract_syntax != dataset.SOPClassUID for context in self._association.accepted_contexts):
            if file.is_structure_set:
                raise UserError(str(self._to), "takes no structure sets; they wait until it is set up for them.")
            self._tell(f"{file.case}: {self._to} takes no registration; import {REGISTRATION_FILE} by hand.")
            self._ledger.close(self._to, file, "unsupported")
            return True
        status = self._association.send_c_store(dataset).get("Status")
        if status is None or code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
            answer = "did not answer for" if status is None else f"refused, with status {status:04X},"
            self._tell(f"{file.case}: {self._to} {answer} the {what}, which stays in the queue.")
            return False
        self._ledger.close(self._to, file, "sent")
        if self._only is None or status:
            warning = f", which warned with status {status:04X}" if status else ""
            self._tell(f"{file.case}: sent the {what} {file.uid} to {self._to}{warning}.")
        return True

    def _associate(self) -> Association:
        to, problem = self._to, "does not answer; check that it runs, and its host, port and TLS"
        try:
            association = self._entity.associate(
                to.host,
                to.port,
                ae_title=to.title,
                tls_args=(self._tls, to.host) if self._tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, self._on_connection)],
            )
            if association.is_established:
                return association
            if association.is_rejected:
                problem = f"rejects the call; check its title, and that it knows {self._entity.ae_title}"
            elif association.rejected_contexts:
                problem = "takes no structure sets; have it set up for them"
        except (OSError, UnicodeError):
            problem = "has a host that cannot be found; check the site file"
        raise UserError(str(to), f"{problem}. Its files wait in the queue.")

    def _on_connection(self, event: Event) -> None:
        self._association = event.assoc  # so that `stop` can end the wait for an answer
        if event.assoc.dul.socket and (connection := event.assoc.dul.socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(_ANSWER_S)  # or a peer that stops in mid-message would hold it for ever

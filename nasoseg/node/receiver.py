"""The ways in: a storage server on the network, or a folder that another receiver fills."""

import logging
import socket
import socketserver
import ssl
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from nasoseg.discovery.origin import digest
from nasoseg.errors import Tell, UserError
from nasoseg.io.dicom.stack import may_be_dicom
from nasoseg.io.files import files_under
from nasoseg.node.inbox import KIND_OF_CLASS, MAX_FILE_BYTES, Inbox, Refusal, Status
from nasoseg.node.ledger import Ledger
from nasoseg.node.settings import NodeSettings
from nasoseg.text import counted

# In order of preference, so that a sender that offers a choice is never asked to compress with loss.
TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
)
MAX_PDU_BYTES = 2**20
MAX_ASSOCIATIONS = 32

_VERIFICATION = "1.2.840.10008.1.1"
_MAX_CONNECTIONS = 200
_OPENING_S, _SILENCE_S = 10, 300
_PDU_HEADER_BYTES = 6
_ASSOCIATE_REQUEST = b"\1\0"
# Result, source and reason (PS3.8 9.3.4).
_UNKNOWN_CALLER, _UNKNOWN_CALLED, _TOO_BUSY = (1, 1, 3), (1, 1, 7), (2, 3, 2)
_SHORTEST_PAUSE_S, _PAUSE_PER_LOOK = 0.25, 10


@contextmanager
def serving(settings: NodeSettings, inbox: Inbox, tell: Tell) -> Iterator[None]:
    """Answer C-ECHO and C-STORE, in threads, until the block ends."""
    entity = AE(settings.title)
    entity.maximum_pdu_size, entity.maximum_associations = MAX_PDU_BYTES, 10**6  # ours counts only established ones
    entity.acse_timeout, entity.network_timeout = _OPENING_S, _SILENCE_S
    entity.add_supported_context(_VERIFICATION)
    for sop_class in KIND_OF_CLASS:
        entity.add_supported_context(sop_class, list(TRANSFER_SYNTAXES))
    try:
        server = entity.make_server(
            (str(settings.address), settings.port), server_class=_Server, settings=settings, inbox=inbox, tell=tell
        )
    except OSError as error:
        problem = f"cannot be listened on ({error.strerror}); stop what uses it, or change the site file's [node]."
        raise UserError(f"{settings.address} port {settings.port}", problem) from error
    threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
    try:
        yield
    finally:
        socketserver.BaseServer.shutdown(server)  # pynetdicom's own is for servers that it has started
        server.server_close()
        for association in entity.active_associations:
            hang_up(association)


def hang_up(association: Association) -> None:
    """Unlike `abort`, this waits for no peer, and wakes a thread that is reading."""
    if association.dul.socket and (connection := association.dul.socket.socket):
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, *given: Any, settings: NodeSettings, inbox: Inbox, tell: Tell, **options: Any) -> None:
        self.settings, self.inbox, self.tell = settings, inbox, tell
        self.tls = settings.tls.context(is_server=True) if settings.tls and settings.tls.incoming else None
        self.openings = threading.BoundedSemaphore(_MAX_CONNECTIONS)
        options["request_handler"] = _Gate
        super().__init__(*given, **options)
        if not logging.getLogger("pynetdicom").isEnabledFor(logging.INFO):
            for event in (evt.EVT_DIMSE_RECV, evt.EVT_DIMSE_SENT, evt.EVT_PDU_RECV, evt.EVT_PDU_SENT):
                for handler, _ in list(self.get_handlers(event)):  # type: ignore[misc]
                    self.unbind(event, handler)
        self.bind(evt.EVT_CONN_OPEN, self._on_connection)
        self.bind(evt.EVT_REQUESTED, self._on_request)

    def _on_connection(self, event: Event) -> None:
        assert event.assoc.dul.socket and event.assoc.dul.socket.socket
        reader = _Reader(event.assoc.dul.socket.socket, self.tell)
        event.assoc.dul.socket.recv = reader.read  # type: ignore[method-assign, assignment]
        event.assoc.bind(evt.EVT_C_STORE, self._on_store, [reader])

    def _on_request(self, event: Event) -> None:
        association, callers = event.assoc, self.settings.callers
        request: Any = association.requestor.primitive
        title, address = request.calling_ae_title, association.requestor.address
        if callers and not any(one.title == title and one.may_be_at(address) for one in callers):
            answer, cause = _UNKNOWN_CALLER, "it is not among the site file's callers"
        elif request.called_ae_title != self.settings.title:
            answer, cause = _UNKNOWN_CALLED, f"it called {request.called_ae_title!r}, not {self.settings.title!r}"
        elif sum(one.is_established for one in self.active_associations) >= MAX_ASSOCIATIONS:
            answer, cause = _TOO_BUSY, f"{MAX_ASSOCIATIONS} associations are open already"
        else:
            assert association.dul.socket and association.dul.socket.socket
            return association.dul.socket.socket.settimeout(_SILENCE_S)
        self.tell(f"Rejected {title!r} at {address}: {cause}.")
        association.acse.send_reject(*answer)
        return association.kill()

    def _on_store(self, event: Event, reader: "_Reader") -> Dataset | int:
        try:
            if event.context.transfer_syntax.is_deflated:
                _check_inflated_size(event.encoded_dataset(include_meta=False))
            self.inbox.add(event.encoded_dataset())
        except Refusal as refusal:
            self.tell(f"Refused a file from {event.assoc.requestor.ae_title!r}: {refusal.reason}.")
            answer = Dataset()
            answer.Status, answer.ErrorComment = int(refusal.status), refusal.reason
            return answer
        finally:
            reader.held_bytes = 0
        return int(Status.SUCCESS)


class _Gate(RequestHandler):
    """In a thread of its own, so that junk, silence or a slow handshake holds up no one else."""

    server: _Server

    def handle(self) -> None:
        if not self.server.openings.acquire(blocking=False):
            return self.request.close()
        try:
            self.request.settimeout(_OPENING_S)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.server.tls:
                self.request = self.server.tls.wrap_socket(self.request, server_side=True)
            elif not (start := self.request.recv(2, socket.MSG_PEEK)):
                return self.request.close()  # a monitor that only checks the port
            elif not _ASSOCIATE_REQUEST.startswith(start):
                raise ConnectionError("it does not speak DICOM, or uses TLS")
        except OSError as error:
            cause = f"TLS failed ({error.reason})" if isinstance(error, ssl.SSLError) else error.strerror or error
            self.server.tell(f"Closed a connection from {self.client_address[0]}: {cause}.")
            return self.request.close()
        finally:
            self.server.openings.release()
        return super().handle()


class _Reader:
    """In place of pynetdicom's, which reads 4 KiB at a time and holds in memory whatever length a peer announces."""

    def __init__(self, connection: socket.socket, tell: Tell) -> None:
        self._connection, self._tell = connection, tell
        self.held_bytes = 0

    def read(self, count: int) -> bytearray:
        """Fewer bytes than `count` end the association."""
        self.held_bytes += count
        if count > MAX_PDU_BYTES + _PDU_HEADER_BYTES or self.held_bytes > MAX_FILE_BYTES:
            self._tell(f"Closed a connection that sent junk, or a file past {MAX_FILE_BYTES / 1e9:g} GB.")
            return bytearray()
        content, done = bytearray(count), 0
        with memoryview(content) as view:
            while done < count:
                # A sender with Nagle's algorithm holds back the end of each file until the rest is acknowledged.
                if hasattr(socket, "TCP_QUICKACK"):
                    self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                if not (more := self._connection.recv_into(view[done:])):
                    return content[:done]
                done += more
        return content


def _check_inflated_size(deflated: bytes) -> None:
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    with suppress(zlib.error):  # reading it will say that it is damaged
        while size <= MAX_FILE_BYTES and (piece := inflater.decompress(deflated, 2**24)):
            size, deflated = size + len(piece), inflater.unconsumed_tail
    if size > MAX_FILE_BYTES:
        raise Refusal(Status.PAST_LIMIT, f"it inflates past {MAX_FILE_BYTES / 1e9:g} GB")


class FolderWatch:
    """Copies each new or changed file into the inbox. One that is still being written is copied again."""

    def __init__(self, folder: Path, skip: Path, inbox: Inbox, ledger: Ledger, tell: Tell) -> None:
        self._folder, self._skip, self._inbox, self._ledger, self._tell = folder, skip, inbox, ledger, tell
        self._seen = ledger.seen_files()
        self._doubted: set[str] = set()
        self._looked_at = self._next_at = 0.0

    def look(self) -> float:
        """The monotonic time up to which all that was in the folder is known to be in the inbox."""
        if (started := time.monotonic()) < self._next_at:
            return self._looked_at
        problems: list[UserError] = []
        if not self._folder.is_dir():
            raise UserError(self._folder, "is gone; the node waits for it to come back.")
        present = {}
        for path in files_under(self._folder, self._skip, problems):
            with suppress(OSError):
                status = path.stat()
                present[digest(str(path), status.st_size, status.st_mtime_ns)] = path
        listed_in_s = time.monotonic() - started
        refusals = {key: self._take(path) for key, path in present.items() if key not in self._seen}
        # What is unreadable may be unfinished, so it is passed over only when it is found unchanged.
        passed_over = {key: one for key, one in refusals.items() if one and key in self._doubted}
        self._doubted = {key for key, refusal in refusals.items() if refusal}
        new = refusals.keys() - self._doubted
        new |= {key for key, refusal in passed_over.items() if refusal.status != Status.DISK_FULL}
        if (gone := self._seen - present.keys()) or new:
            self._ledger.note_seen(new, gone)
            self._seen = (self._seen - gone) | new
        # The names of files and sub-folders may be patients'.
        for reason, count in Counter(refusal.reason for refusal in passed_over.values()).items():
            self._tell(f"{self._folder}: passed over {counted(count, 'file')}: {reason}.")
        if problems:
            self._tell(f"{self._folder}: cannot list {counted(len(problems), 'sub-folder')}; check the permissions.")
        self._looked_at = started
        self._next_at = time.monotonic() + max(_SHORTEST_PAUSE_S, _PAUSE_PER_LOOK * listed_in_s)
        return started

    def _take(self, path: Path) -> Refusal | None:
        try:
            with path.open("rb") as file:
                if not may_be_dicom(path):
                    return Refusal(Status.CANNOT_UNDERSTAND, "not DICOM")
                if path.stat().st_size > MAX_FILE_BYTES:
                    return Refusal(Status.PAST_LIMIT, f"past the limit of {MAX_FILE_BYTES / 1e9:g} GB a file")
                self._inbox.add(file.read())
        except OSError:
            return Refusal(Status.DISK_FULL, "unreadable for now; check the permissions")  # so it is tried again
        except Refusal as refusal:
            return Refusal(refusal.status, refusal.reason)  # without the traceback, which holds the file
        return None

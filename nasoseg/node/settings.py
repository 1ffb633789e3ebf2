"""The [node] table of the site file."""

import ssl
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    IPvAnyAddress,
    IPvAnyNetwork,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from nasoseg.discovery.site import SiteRules
from nasoseg.errors import UserError


def _checked_title(title: str) -> str:
    if not (0 < len(title := title.strip()) <= 16 and title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return title


def _beside_site_file(path: Path, validation: ValidationInfo) -> Path:
    if not (path := Path(validation.context or "", path.expanduser())).is_file():
        raise ValueError(f"there is no file {path}")
    return path


Title = Annotated[str, AfterValidator(_checked_title)]
Port = Annotated[int, Field(ge=1, le=65535, strict=True)]
PemFile = Annotated[Path, AfterValidator(_beside_site_file)]


class _Table(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass


class Caller(_Table, frozen=True):
    """`host` is an address or a network; without it, the title may call from anywhere."""

    title: Title
    host: IPvAnyNetwork | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_title(cls, given: Any) -> Any:
        return {"title": given} if isinstance(given, str) else given

    def may_be_at(self, address: str) -> bool:
        found = ip_address(address.partition("%")[0])
        return self.host is None or (getattr(found, "ipv4_mapped", None) or found) in self.host


class Destination(_Table, frozen=True):
    title: Title
    host: str = Field(min_length=1, max_length=253)
    port: Port
    tls: bool = False

    def __str__(self) -> str:
        return f"{self.title} at {self.host}:{self.port}"


class Tls(_Table, frozen=True):
    """`authority` signs the peers' certificates. With it, a caller must show one."""

    certificate: PemFile | None = None
    key: PemFile | None = None
    authority: PemFile | None = None
    incoming: bool = True

    def context(self, *, is_server: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        path = self.authority
        try:
            if self.authority:
                context.load_verify_locations(self.authority)
                context.verify_mode = ssl.CERT_REQUIRED
            elif not is_server:
                context.load_default_certs()
            if path := self.certificate:
                context.load_cert_chain(path, self.key, password="")  # a service has no one to ask for one
        except OSError as error:
            problem = "cannot be used for TLS; give readable PEM files, and the certificate's own key with no password."
            raise UserError(path or "TLS", problem) from error
        return context


class NodeSettings(_Table, frozen=True):
    title: Title = "NASOSEG"
    address: IPvAnyAddress = ip_address("127.0.0.1")
    port: Port = 11112
    callers: tuple[Caller, ...] = ()
    destinations: tuple[Destination, ...] = ()
    tls: Tls | None = None
    quiet_seconds: float = Field(60, ge=0, le=86400)
    planning_ct: tuple[str, ...] = ("*",)
    planning_ct_days: float = Field(120, ge=0)
    keep_days: float = Field(30, ge=0)
    max_study_gb: float = Field(4, gt=0)
    max_study_files: int = Field(20_000, gt=0)
    min_free_gb: float = Field(1, ge=0)
    max_seconds: float = Field(600, gt=0)

    @classmethod
    def of(cls, rules: SiteRules, site_file: Path) -> Self:
        try:
            settings = cls.model_validate(rules.node, context=site_file.parent)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(["node", *(part for part in first["loc"] if isinstance(part, str))])
            cause = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
            cause = cause.removeprefix("Value error, ")
            raise UserError(site_file, f"{key} is wrong ({cause}); docs/node.md has a site file to copy.") from error
        if not (settings.address.is_loopback or settings.callers):
            way_out = 'list who may send, as in callers = [{ title = "MR1", host = "10.0.0.5" }]'
            raise UserError(site_file, f"opens {settings.address} to the network but names no callers; {way_out}.")
        if settings.tls and settings.tls.incoming and not settings.tls.certificate:
            raise UserError(site_file, "node.tls names no certificate; add one, or set incoming = false.")
        return settings.model_copy(update={"destinations": tuple(dict.fromkeys(settings.destinations))})

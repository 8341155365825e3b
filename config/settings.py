"""The schema of the config file."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from photopeak.config import rules
from photopeak.config.base import Place, Table, Texts, listed
from photopeak.config.equipment import Camera, Energies, Equipment, Isotope, PetScanner, built_in
from photopeak.config.quality import SiteLimits


def _ae_title(text: str) -> str:
    if not 0 < len(text) <= 16 or not text.isascii() or not text.isprintable() or "\\" in text:
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return text


AeTitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, Field(pattern=r"^[\w.:%/-]+$")]
Port = Annotated[int, Field(ge=1, le=65535)]
SpectOutput = Literal["nm", "pet", "projections"]


class Tls(Table):
    certificate: Place | None = None
    key: Place | None = None
    trust: Place | None = None
    """The certificates that a peer's must chain to."""


class NodeSettings(Table):
    ae_title: AeTitle = "PHOTOPEAK"
    bind: Host = "127.0.0.1"
    port: Port = 11112
    data_dir: Place = Path("/var/lib/photopeak")
    quiet_seconds: NonNegativeFloat = 30
    tls: Tls | None = None
    max_associations: PositiveInt = 32
    max_object_mb: PositiveFloat = 512
    idle_seconds: PositiveFloat = 60
    min_free_mb: NonNegativeFloat = 1024
    job_timeout_seconds: PositiveFloat = 900
    worker_memory_mb: PositiveInt = 8192
    keep_days: NonNegativeFloat = 7
    keep_held_days: NonNegativeFloat = 30
    keep_history_days: NonNegativeFloat = 365

    @model_validator(mode="after")
    def _whole_tls(self) -> Self:
        if self.tls and not (self.tls.certificate and self.tls.trust):
            raise ValueError("tls needs 'certificate', and 'trust' to check the senders' certificates against")
        return self


class StatusSettings(Table):
    enabled: bool = True
    bind: Host = "127.0.0.1"
    port: Port = 11180


class Source(Table):
    ae_title: AeTitle
    host: Host
    """An address, a network such as 10.1.2.0/24, or a name."""


class DropFolder(Table):
    path: Place
    name: str = "drop"
    """Stands as the sender in rules."""
    settle_seconds: PositiveFloat = 2
    poll_seconds: PositiveFloat = 5


class Destination(Table):
    """A DIMSE peer, or with `url` a DICOMweb server."""

    ae_title: AeTitle | None = None
    host: Host | None = None
    port: Port | None = None
    storage_commitment: bool = False
    url: str | None = None
    authorization_file: Place | None = None
    """Holds the value of the Authorization header."""
    tls: Tls | None = None
    timeout_seconds: PositiveFloat = 60
    max_retry_seconds: PositiveFloat = 60

    @model_validator(mode="after")
    def _one_protocol(self) -> Self:
        dimse = (self.ae_title, self.host, self.port)
        if self.url is None:
            if None in dimse or self.authorization_file:
                raise ValueError("give 'ae_title', 'host' and 'port', or else 'url' (which 'authorization_file' needs)")
            return self
        url = urlsplit(self.url)
        if any(dimse) or self.storage_commitment:
            raise ValueError("with 'url', leave out 'ae_title', 'host', 'port' and 'storage_commitment'")
        if url.scheme not in ("http", "https") or not url.hostname or url.username or url.port == 0:
            raise ValueError("write 'url' as https://host/dicom-web, and put credentials in 'authorization_file'")
        if self.tls and url.scheme == "http":
            raise ValueError("'tls' needs an https url")
        return self


class SpectOptions(Table):
    iterations: int = Field(6, ge=1, le=200)
    subsets: int = Field(8, ge=1, le=64)
    filter_fwhm_mm: float = Field(0, ge=0, le=50)
    synthesis: bool = True
    views_per_turn: int = Field(120, ge=16, le=256)
    denoise: bool = False
    scatter: Literal["auto", "windows", "esse", "none"] = "auto"
    attenuation: bool = True
    ct_wait_seconds: NonNegativeFloat | None = None
    """By default the node's quiet_seconds."""
    isotope: str | None = None
    peaks_kev: Annotated[Energies, BeforeValidator(listed)] = ()
    collimator: str | None = None
    outputs: Annotated[tuple[SpectOutput, ...], BeforeValidator(listed), Field(min_length=1)] = ("nm",)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    model: Literal["views", "paper"] = "views"
    weights: Place | None = None


class PetOptions(Table):
    density_map: bool = False
    departure_map: bool = False
    model: Literal["density", "highresnet"] = "density"
    scatter_subtracted: bool | None = None
    time_of_flight: bool | None = None
    weights: Place | None = None


class Route(Table):
    name: str = Field(min_length=1)
    match: Annotated[rules.Rule, PlainValidator(rules.parse)]
    engine: Literal["spect", "pet"] | None = None
    priority: int = 0
    send_to: Texts = ()
    forward_to: Texts = ()
    spect: SpectOptions = SpectOptions()
    pet: PetOptions = PetOptions()
    quality: SiteLimits = {}
    report: bool = False
    """Whether the QC picture and figures go out with the result."""

    @model_validator(mode="after")
    def _has_a_purpose(self) -> Self:
        if self.engine is None and (self.send_to or not self.forward_to):
            raise ValueError("give an 'engine' with 'send_to' for results, or 'forward_to' for the originals")
        for key, options in (("spect", self.spect), ("pet", self.pet)):
            if options.model in ("paper", "highresnet") and options.weights is None:
                raise ValueError(
                    f"no weights ship for the model '{options.model}': train some, and give '{key}.weights'"
                )
        if stray := self.model_fields_set & {"spect", "pet"} - {self.engine}:
            raise ValueError(f"the '{stray.pop()}' options would be ignored: remove them, or change 'engine'")
        return self


class Settings(Table):
    node: NodeSettings = NodeSettings()
    status: StatusSettings = StatusSettings()
    sources: tuple[Source, ...] = ()
    drop_folders: tuple[DropFolder, ...] = ()
    destinations: dict[str, Destination] = {}
    routes: tuple[Route, ...] = (
        Route(name="spect", match=rules.parse({"Modality": "NM"}), engine="spect"),
        Route(name="pet", match=rules.parse({"Modality": "PT"}), engine="pet"),
    )
    isotopes: dict[str, Isotope] = {}
    cameras: dict[str, Camera] = {}
    pet_scanners: dict[str, PetScanner] = {}

    @cached_property
    def equipment(self) -> Equipment:
        """The site's entries, then the built-in ones that they do not replace."""
        cameras = self.cameras | built_in().cameras | self.cameras
        scanners = self.pet_scanners | built_in().pet_scanners | self.pet_scanners
        return Equipment(isotopes=built_in().isotopes | self.isotopes, cameras=cameras, pet_scanners=scanners)

    @property
    def calibrations_dir(self) -> Path:
        return self.node.data_dir / "calibrations"

    def route(self, name: str) -> Route | None:
        return next((route for route in self.routes if route.name == name), None)

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        for number, route in enumerate(self.routes, start=1):
            if self.route(route.name) is not route:
                raise ValueError(f"routes[{number}].name: '{route.name}' is used twice; rename one")
            for key in ("send_to", "forward_to"):
                if unknown := [name for name in getattr(route, key) if name not in self.destinations]:
                    raise ValueError(f"routes[{number}].{key}: add [destinations.{unknown[0]}], or correct the name")
            if route.spect.isotope not in (None, *self.equipment.isotopes):
                raise ValueError(f"routes[{number}].spect.isotope: use one of {', '.join(self.equipment.isotopes)}")
            named = route.spect.collimator
            if named and not any(camera.collimator_named(named) for camera in self.equipment.cameras.values()):
                raise ValueError(f"routes[{number}].spect.collimator: add '{named}' to a camera's collimators")
        for folder in self.drop_folders:
            dropped, kept = folder.path.resolve(), self.node.data_dir.resolve()
            if dropped.is_relative_to(kept) or kept.is_relative_to(dropped):
                raise ValueError("drop_folders.path and node.data_dir overlap: choose separate folders")
        return self

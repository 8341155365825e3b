"""The manual's tables say what the code does."""

import re
import tomllib
from pathlib import Path

import pytest
from pydicom import uid
from pydicom.pixels import get_decoder
from pynetdicom import build_context

from photopeak.config import settings
from photopeak.config.quality import FIGURES
from photopeak.core.dicom.building import IMPLEMENTATION_UID
from photopeak.core.dicom.provenance import Step
from photopeak.daemon.node import admission, listener
from photopeak.daemon.node.jobs import State

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "models/shipped").glob("*.md")]


def table(page, heading):
    """The rows of the first table under a heading."""
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    return [[cell.strip().replace("`", "") for cell in line.strip("|").split("|")] for line in lines]


def source(*folders):
    return "".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))


def test_the_conformance_statement():
    syntaxes = table("conformance.md", "Transfer syntaxes")
    site = settings.Settings(sources=[settings.Source(ae_title="A", host="127.0.0.1")])
    offered = build_context(uid.CTImageStorage, sorted(set(uid.AllTransferSyntaxes)))
    accepted = admission.contexts_for(site, "A", "127.0.0.1", [offered])[1].transfer_syntax
    assert syntaxes == [[one.name, one] for one in accepted[: len(syntaxes)]]
    assert all(get_decoder(one).is_available for _, one in syntaxes)

    assert table("conformance.md", "Derivation codes") == [[step.name, step.value] for step in Step]
    statuses = [int(row[0], 16) for row in table("conformance.md", "Statuses")]
    assert statuses == [0, listener._OUT_OF_RESOURCES, listener._CANNOT_UNDERSTAND]
    assert all(
        uid.UID(row[1]).name == row[0] for h in ("Services", "Objects created") for row in table("conformance.md", h)
    )
    assert IMPLEMENTATION_UID in (ROOT / "docs/conformance.md").read_text()


@pytest.mark.parametrize(
    ("heading", "schema"),
    [
        ("`[node]`", settings.NodeSettings),
        ("`[status]`", settings.StatusSettings),
        ("`[[sources]]`", settings.Source),
        ("`[[drop_folders]]`", settings.DropFolder),
        ("`[destinations.NAME]`", settings.Destination),
        ("`[[routes]]`", settings.Route),
        ("A route's `spect` table", settings.SpectOptions),
        ("A route's `pet` table", settings.PetOptions),
    ],
)
def test_every_key_and_default(heading, schema):
    documented = {row[0]: row[1] for row in table("configuration.md", heading)}
    assert list(documented) == list(schema.model_fields)
    for key, text in documented.items():
        default = schema.model_fields[key].default
        if isinstance(default, str | int | float | Path):
            assert text.lower() == str(default).lower()


def test_every_event_state_and_quality_limit():
    logged = set(re.findall(r'(?:log\.\w+|timeline\.add\w*)\(\s*"(\w+)"', source("daemon")))
    logged |= {f"job_{state}" for state in ("done", "skipped", "held", "failed")}
    assert {name for row in table("operating.md", "Log") for name in row[0].split(", ")} == logged
    assert {name for row in table("operating.md", "Jobs") for name in row[0].split(", ")} == set(State)
    limits = {
        name: [f"{'under' if one.low_is_bad else 'over'} {limit}" if limit else "" for limit in (one.flag, one.hold)]
        for name, one in FIGURES.items()
    }
    assert {row[0]: row[1:3] for row in table("quality.md", "Figures")} == limits


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_examples_are_valid(page):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    pacs = {"destinations": {"pacs": {"ae_title": "PACS", "host": "localhost", "port": 1}}}
    for example in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        settings.Settings.model_validate(pacs | tomllib.loads(example))

from importlib.resources import files

import pytest

from photopeak.config import rules
from photopeak.config.loading import ConfigError
from photopeak.daemon.routing import load_settings
from tests.support import camera
from tests.support.peers import toml
from tests.support.running import cli, inspect

EXAMPLE = files("photopeak.config").joinpath("example.toml").read_text()
TAGS = {
    "Modality": ["NM"],
    "ImageType": ["ORIGINAL", "TOMO"],
    "SeriesDescription": ["Lu177 [bed 1]"],
    "Rows": ["128.0"],
}


def load(folder, text):
    (folder / "c.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(folder / "c.toml")


@pytest.mark.parametrize(
    ("table", "miss"),
    [
        ({}, None),
        ({"Modality": ["PT", "NM"], "ImageType": "TOMO", "Rows": 128}, None),
        ({"SeriesDescription": {"pattern": "lu17? [BED*"}, "Rows": {"min": 64, "max": 128}}, None),
        ({"any": [{"Modality": "PT"}, {"not": {"Rows": 64}}], "PatientWeight": {"present": False}}, None),
        ({"Modality": "N"}, "Modality is 'NM', not 'N'"),
        ({"SeriesDescription": {"pattern": "bed"}}, "SeriesDescription is 'Lu177 [bed 1]', not like 'bed'"),
        ({"PatientWeight": {"max": 90}}, "PatientWeight is empty, not at most 90"),
        ({"not": {"ImageType": "TOMO"}}, "excluded because ImageType is 'TOMO'"),
        (
            {"any": [{"Rows": 64}, {"Modality": {"min": 1}}]},
            "Rows is '128.0', not 64; and Modality is 'NM', not at least 1",
        ),
    ],
)
def test_rules(table, miss):
    assert rules.parse(table).miss(lambda key: TAGS.get(key, [])) == miss


def test_inspect_says_why_each_route_did_or_did_not_match(tmp_path):
    limits = "EnergyWindowInformationSequence.EnergyWindowRangeSequence.EnergyWindowLowerLimit"
    routes = [
        {"name": "general", "match": {"Modality": "NM"}, "engine": "spect"},
        {
            "name": "lutetium",
            "match": {limits: {"min": 180, "max": 190}, "sender": "A"},
            "engine": "spect",
            "priority": 1,
        },
        {"name": "pinhole", "match": {"DetectorInformationSequence": {"CollimatorType": "PINH"}}, "engine": "spect"},
        {"name": "by number", "match": {"(0008,0060)": "PT"}, "engine": "pet"},
    ]
    load(tmp_path, toml({"routes": routes}))
    camera.save(tmp_path / "in", camera.encode(camera.windows()))
    (report,) = inspect(tmp_path / "in", "--config", tmp_path / "c.toml", "--sender", "A")
    assert (report["modality"], report["complete"], report["engine"], report["route"]) == (
        "NM",
        True,
        "spect",
        "lutetium",
    )
    assert report["routes"] == {
        "lutetium": "matches",
        "general": "matches, but 'lutetium' comes first and takes the series",
        "pinhole": "DetectorInformationSequence.CollimatorType is 'PARA', not 'PINH'",
        "by number": "(0008,0060) is 'NM', not 'PT'",
    }
    assert inspect(tmp_path / "in", "--config", tmp_path / "c.toml")[0]["route"] == "general"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("port = 11112", "prot = 11112", "node.prot: unknown key; did you mean 'port'"),
        ("port = 4242", "port = 99999", "destinations.pacs.port: Input should be less than or equal to 65535"),
        ("port = 4242", "", "destinations.pacs: give 'ae_title', 'host' and 'port'"),
        ('"SCANNER1"', '"A_TITLE_FAR_TOO_LONG"', "sources[1].ae_title: an AE title is 1 to 16"),
        ("[[sources]]", "[sources]", "head each entry [[sources]]"),
        ('Modality = "PT"', 'modality = "PT"', "routes[2].match: 'modality' is no DICOM tag; did you mean 'Modality'"),
        ('Modality = "PT"', "Rows = { above = 3 }", "routes[2].match: Rows: give a value"),
        ('Modality = "PT"', "not = {" * 20 + "}" * 20, "nest more than 8"),
        ("[destinations.pacs]", "[destinations.archive]", "routes[1].send_to: add [destinations.pacs]"),
        ('name = "pet"', 'name = "spect"', "routes[2].name: 'spect' is used twice"),
        ("# spect.subsets = 8", "subsets = 8", "routes[1].subsets: this key belongs in another table"),
        ("# spect.subsets = 8", 'spect.isotope = "Lu177"', "use one of Lu-177"),
        ('"PHOTOPEAK"', "“PHOTOPEAK”", "straight quotes"),
    ],
)
def test_errors_name_the_key_and_the_remedy(tmp_path, old, new, message):
    with pytest.raises(ConfigError) as error:
        load(tmp_path, EXAMPLE.replace(old, new))
    assert message in str(error.value)


def test_a_file_saved_by_a_windows_editor(tmp_path):
    assert load(tmp_path, "\ufeff" + EXAMPLE.replace("\n", "\r\n")) == load(tmp_path, EXAMPLE)
    with pytest.raises(ConfigError, match="Save it with the encoding UTF-8"):
        load(tmp_path, EXAMPLE.encode("utf-16"))


def test_the_examples_comments_show_the_true_defaults(tmp_path):
    first, *rest = EXAMPLE.splitlines()
    uncommented = load(tmp_path, "\n".join([first, *(line.removeprefix("# ") for line in rest)]))
    assert uncommented == load(tmp_path, EXAMPLE)


def test_bad_input_gets_one_line_and_exit_code_2(tmp_path):
    out = ("--out", tmp_path / "out")
    cli("process", tmp_path / "absent", *out).refused("does not exist")
    cli("inspect", tmp_path).refused("No DICOM or Interfile")
    (tmp_path / "junk").write_bytes(bytes(128) + b"DICM" + b"\xff" * 50)
    cli("process", tmp_path, *out).refused("junk", "damaged")
    camera.save(tmp_path / "ct", *camera.ct())
    cli("process", tmp_path / "ct", *out).refused("No route")
    camera.save(tmp_path / "nm", camera.encode(camera.windows(), camera.Encoding(every=4)))
    cli("process", tmp_path / "nm", "--out", tmp_path / "junk").refused("junk")
    cli("check", "--config", tmp_path / "absent").refused("cannot be read")
    load(tmp_path, EXAMPLE.replace('send_to = ["pacs"]', ""))
    cli("check", "--config", tmp_path / "c.toml").refused("would go nowhere")
    load(tmp_path, '[node]\ndata_dir = "nowhere"')
    cli("jobs", "--config", tmp_path / "c.toml").refused("no job store")


def test_init_writes_a_config_once(tmp_path):
    assert cli("init", tmp_path / "new/p.toml").code == 0
    assert load_settings(tmp_path / "new/p.toml").node.data_dir == tmp_path / "new/photopeak-data"
    cli("init", tmp_path / "new/p.toml").refused("exists already")

"""The Wi-Fi application, on made-up files and a local server."""

import re
import shutil
import threading
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
import torch
from chapters import definitions
from sklearn.neighbors import KNeighborsRegressor
from torch.nn.functional import normalize

from recontl import wifi
from recontl.settings import Schedule
from recontl.variations import source_stage
from recontl.wifi import data, maps, models, neighbours
from recontl.wifi.losses import cross_entropy, error_m
from recontl_paper import parameters, records

SURVEY = wifi.made_up()
APP = wifi.Positioning(survey=SURVEY, target_size=50, profile="smoke")


def as_table(scans, rows=slice(None)):
    building = data.BUILDING_OF_FLOOR[scans.floors]
    east, north = (scans.positions_m.astype(float) + data.ORIGIN_M).T
    labels = {"LONGITUDE": east, "LATITUDE": north, "FLOOR": scans.floors - 4 * building}
    signals = pd.DataFrame(scans.dbm, columns=[f"WAP{k:03}" for k in range(1, 521)])
    return signals.join(pd.DataFrame(labels | {"BUILDINGID": building}))[rows]


def write_survey(folder, edit=lambda table: table, rows=slice(40)):
    (folder / "UJIndoorLoc").mkdir(parents=True)
    for name, scans in zip(data.CHECKSUMS, SURVEY, strict=True):
        edit(as_table(scans, rows)).to_csv(folder / "UJIndoorLoc" / name, index=False)
    return folder


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder)


def publish(folder, monkeypatch):
    """Let these files stand for the published ones."""
    files = {name: (folder / "UJIndoorLoc" / name).read_bytes() for name in data.CHECKSUMS}
    monkeypatch.setattr(data, "CHECKSUMS", {k: sha256(v).hexdigest() for k, v in files.items()})


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """The paths asked of a local server, whose `uji.zip` is the download."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(data, "URL", f"http://127.0.0.1:{server.server_port}/uji.zip")
        monkeypatch.setenv("RECONTL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        server.shutdown()


def test_archive_and_folders_keep_positions_to_the_millimetre(tmp_path):
    folder = write_survey(tmp_path / "uji")
    for path in (zipped(folder), folder, folder / "UJIndoorLoc"):
        for read, written in zip(wifi.load(path), SURVEY, strict=True):
            for got, wanted in zip(read, written, strict=True):
                np.testing.assert_allclose(got, wanted[:40], atol=1e-3)


def test_kaggles_names_in_the_home_folder(tmp_path, monkeypatch):
    folder = write_survey(tmp_path) / "UJIndoorLoc"
    for file in list(folder.iterdir()):
        file.rename(tmp_path / (file.name[0].upper() + file.name[1:]))
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert [len(scans.dbm) for scans in wifi.load("~")] == [40, 40]


def test_silent_and_repeated_scans_leave_the_training_set_only(tmp_path):
    def spoil(table):
        table = pd.concat([table, table[:3]])
        table.iloc[5, :520] = 100
        return table

    assert [len(scans.dbm) for scans in wifi.load(write_survey(tmp_path, spoil))] == [39, 43]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.drop(columns="LATITUDE"), "form.*LATITUDE"),
        (lambda table: table.assign(WAP007="loud"), "form.*loud"),
        (lambda table: table.assign(LONGITUDE=np.nan), "missing values"),
        (lambda table: table[:0], "empty"),
        (lambda table: table.assign(WAP007=-110), "signal"),
        (lambda table: table.assign(BUILDINGID=0, FLOOR=4), "not on the campus"),
    ],
)
def test_a_bad_table_is_refused_by_name(tmp_path, edit, message):
    with pytest.raises(ValueError, match=f"trainingData.csv.*{message}"):
        wifi.load(write_survey(tmp_path, edit))


def test_other_files_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"has no trainingData\.csv"):
        wifi.load(tmp_path)
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    with pytest.raises(ValueError, match="whole zip archive"):
        wifi.load(tmp_path / "cut.zip")


def test_it_is_downloaded_once(tmp_path, requests, monkeypatch):
    zipped(folder := write_survey(tmp_path / "uji"))
    publish(folder, monkeypatch)
    assert len(wifi.load().train.dbm) == len(wifi.load().train.dbm) == 40
    assert requests == ["/uji.zip"]


@pytest.mark.parametrize("served", ["nothing", "a page", "other scans"])
def test_a_failed_download_keeps_nothing_and_says_what_to_fetch(tmp_path, requests, served):
    if served == "a page":
        (tmp_path / "uji.zip").write_text("Please sign in", encoding="utf-8")
    if served == "other scans":
        zipped(write_survey(tmp_path / "uji"))
    with pytest.raises(ValueError, match=f"Fetch {data.URL} and give it as data_file"):
        wifi.load()
    assert not list((tmp_path / "cache").iterdir())


def test_a_wrong_file_in_the_cache_is_neither_used_nor_replaced(tmp_path, requests):
    kept = tmp_path / "cache" / "ujiindoorloc.zip"
    kept.parent.mkdir()
    shutil.copy(zipped(write_survey(tmp_path / "uji")), kept)
    before = kept.read_bytes()
    with pytest.raises(ValueError, match="checksums"):
        wifi.load()
    assert kept.read_bytes() == before and not requests


def test_only_the_published_files_count_as_the_published_scenario(tmp_path, monkeypatch):
    settings, _ = parameters.check("wifi", {"data_file": str(write_survey(tmp_path))})
    assert settings.changes() == {"data_file"}
    assert settings.alpha == APP.alpha
    publish(tmp_path, monkeypatch)
    assert settings.changes() == set()


def test_inputs_ignore_access_points_that_training_never_heard():
    dbm = SURVEY.train.dbm.copy()
    dbm[:, 2] = 100
    app = APP.replace(survey=SURVEY._replace(train=SURVEY.train._replace(dbm=dbm)))
    scans = np.full((2, 520), 100, np.int8)
    scans[0, :3] = -75, -65, -30
    expected = torch.zeros(2, 520)
    expected[0, :2] = torch.tensor([0.6, 0.8]) * 520**0.5
    torch.testing.assert_close(app.inputs(scans), expected)


def test_masking_hides_its_share_and_keeps_the_scale():
    torch.manual_seed(0)
    masked = models.mask(torch.ones(200, 520))
    assert (masked == 0).float().mean() == pytest.approx(0.7, abs=0.01)
    torch.testing.assert_close(masked.square().mean(1), torch.ones(200))


def test_cross_entropy_is_torchs_for_each_model_of_a_stack():
    logits, floors = torch.linspace(-3, 9, 130).sin().view(2, 5, 13), torch.arange(10).view(2, 5)
    expected = torch.stack(list(map(torch.nn.functional.cross_entropy, logits, floors)))
    torch.testing.assert_close(cross_entropy(logits, floors), expected)


def test_validation_is_paid_from_the_labels_and_shares_no_place_with_training():
    app, places = APP.replace(target_size=1000), SURVEY.train.places()
    for seed in range(5):
        train, valid = app.split(seed)
        assert (len(train), len(valid)) == (800, 200)
        assert {*train, *valid} <= {*app.labelled(seed)} and len({*train}) > 795
        assert not {*places[train]} & {*places[valid]}
    with pytest.raises(ValueError, match="2000 scans"):
        APP.replace(target_size=2000).task("target", seed=0)


def test_labelled_scans_are_nested_and_reach_a_building_with_one_scan():
    buildings = SURVEY.train.buildings
    rows = np.r_[np.flatnonzero(buildings != 1), np.flatnonzero(buildings == 1)[:1]]
    train = wifi.Scans(*(each[rows] for each in SURVEY.train))
    app = APP.replace(survey=SURVEY._replace(train=train))
    few = app.replace(target_size=20).labelled(seed=0)
    assert len({*few}) == 20 and {*few} < {*app.labelled(seed=0)}
    assert {*train.buildings[few]} == {0, 1, 2}
    assert {*np.flatnonzero(np.isfinite(app.given_positions(0)[:, 0]))} == {*app.labelled(0)}


def test_neighbours_are_scikit_learns():
    rng = np.random.default_rng(0)
    known, values, new = (torch.tensor(rng.random(shape)) for shape in ((50, 6), (50, 2), (300, 6)))
    reference = KNeighborsRegressor(3, weights=lambda d: np.exp(-8 * d**2))
    expected = reference.fit(normalize(known), values).predict(normalize(new))
    np.testing.assert_allclose(neighbours.neighbours(known, values, new, 3, 8), expected)


def test_the_search_holds_out_places():
    """Twins share a position that is pure noise, so only a leak would favour one neighbour."""
    scans, positions = torch.tensor(np.random.default_rng(0).random((2, 100, 2)).repeat(2, axis=1))
    assert neighbours.tuned(scans, positions, np.arange(200) // 2)[0] > 1


def test_the_masked_method_still_trains():
    app = APP.replace(source_schedule=Schedule(steps=150, rate=2e-3, one_cycle=True))
    network = source_stage(app, wifi.MASKED, seed=0).load()
    scans, floors = APP.task("source", seed=0).test
    assert (network(scans).argmax(1) == floors).float().mean() > 0.3  # chance is 1 in 13


def test_the_chapters_decoder_is_the_packages():
    torch.manual_seed(0)
    scans, floors, start = torch.rand(30, 8), torch.arange(30.0) % 3, torch.randn(maps.MAPS, 30, 2)
    gain = torch.randn(maps.MAPS, 30, 1)
    own, packages = (
        kind(scans, floors, start)(start, gain, floors)
        for kind in (definitions("wifi").PathLoss, maps.PathLoss)
    )
    assert torch.equal(own, packages)


def test_neighbours_gain_from_more_labels():
    answers = APP.neighbours(0), APP.replace(target_size=200).neighbours(0), APP.all_labels()
    few, more, every = (error_m(x, torch.tensor(SURVEY.test.positions_m)).mean() for x in answers)
    assert 25 > few > more > every


def test_the_chapter_runs_on_a_small_file_and_calls_it_another_scenario(open_chapter, tmp_path):
    archive = zipped(write_survey(tmp_path / "uji", rows=slice(150)))
    text = open_chapter("wifi").run_all(f"data_file = {str(archive)!r}")
    out = tmp_path / "runs/interactive"
    table = records.all_metrics(out / "results").query("metric == 'error_m'")
    assert set(table["experiment"]) == {"wifi-20", "wifi-50"}
    assert set(table["changed"]) == {"data_file"}
    assert {"reconstruction", "laplacian", "nearest-neighbour", "ours"} < set(table["method"])
    findings = text.partition("Each list is for 20")[2].partition("The maps.")[0]
    assert "One seed gives no interval" in findings
    assert not re.search("level|lower|higher|clearly", findings)
